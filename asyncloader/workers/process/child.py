"""The life of a worker process.

A message is a tuple of plain values, pickled. The parent sends `("call", id, pickled, buffers,
payload_sizes)` and `("free", start)`. The worker answers a call with `(id, pickled, None)`, or with
`(id, sizes, start)` for a reply that is in its shared file. An answer follows its length, since the
parent reads without blocking.
"""

import asyncio
import contextlib
import contextvars
import ctypes
import functools
import gc
import io
import os
import pickle
import signal
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import NoReturn

import uvloop

from asyncloader.workers.payload import Payload
from asyncloader.workers.pickling import LARGE, Packed, adopt_forked_classes, unpack_request
from asyncloader.workers.pool import GRACE
from asyncloader.workers.process.shared_memory import SharedFile, Space, sizes_of
from asyncloader.workers.server import WorkerServer

LENGTH_BYTES = 4

_PR_SET_PDEATHSIG = 1
_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def serve(
    parent: int, messages: int, files: int, replies: int, inherited: Payload | None = None
) -> NoReturn:
    """Answer the parent until it hangs up. The arguments after its pid are descriptors."""
    # Ctrl-C reaches the whole process group, and is the parent's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    if sys.platform == "linux":  # the socket tells too, but not while a call keeps the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        _exit(0)
    for descriptor in messages, files, replies:
        os.set_inheritable(descriptor, False)
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    connection = _Connection(messages, files, replies, inherited)
    threading.Thread(target=_listen, args=(connection, loop), name="asyncloader-requests").start()
    try:
        loop.run_forever()
    finally:
        _exit(1)


def serve_after_fork(parent: int, descriptors: Sequence[int], payload: Payload) -> NoReturn:
    messages, files, replies = descriptors
    try:
        os.write(files, b".")  # the fork has not hung
        gc.freeze()  # collecting would copy the parent's pages, and close its resources
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        asyncio._set_running_loop(None)
        adopt_forked_classes()
        contextvars.Context().run(serve, parent, messages, files, replies, payload)
    finally:
        _exit(1)


def flush_output() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()


def keep_from_forks(connection: socket.socket) -> socket.socket:
    """A copy in a forked child would hide this process's death from the other end."""
    _sockets.add(connection)
    return connection


def _close_copies() -> None:
    for connection in list(_sockets):
        if (descriptor := connection.detach()) >= 0:
            os.close(descriptor)


os.register_at_fork(after_in_child=_close_copies)


def _exit(status: int) -> NoReturn:
    """Exit without the interpreter's clean-up, which is slow, and after a fork is the parent's."""
    flush_output()
    os._exit(status)


def _listen(connection: "_Connection", loop: asyncio.AbstractEventLoop) -> None:
    server = WorkerServer(loop, shares_machine=True)
    try:
        connection.pass_requests_to(server)
    except (EOFError, ConnectionError, pickle.UnpicklingError):  # the parent has hung up
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(server.aclose(), loop).result(GRACE / 2)
        _exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        _exit(1)


class _Connection:
    """The worker's end of the connection."""

    def __init__(self, messages: int, files: int, replies: int, inherited: Payload | None) -> None:
        self._messages = keep_from_forks(socket.socket(fileno=messages))
        self._files = keep_from_forks(socket.socket(fileno=files))
        for connection in self._messages, self._files:
            connection.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        self._replies = SharedFile(replies)
        self._inherited = inherited
        self._space = Space()
        self._sending = threading.Lock()

    def pass_requests_to(self, server: WorkerServer) -> None:
        incoming = io.BufferedReader(io.FileIO(self._messages.fileno(), closefd=False))
        while True:
            match pickle.load(incoming):
                case "free", start:
                    self._space.free(start)
                case "call", call, pickled, buffers, sizes:
                    send = functools.partial(self._send, call)
                    server.handle(Packed(pickled, buffers), send, self._payload_fetcher(sizes))

    def _payload_fetcher(self, sizes: list[int] | None) -> Callable[[], Payload] | None:
        if inherited := self._inherited:
            return lambda: inherited
        if sizes is None:
            return None
        if not (descriptors := socket.recv_fds(self._files, 1, 1)[1]):
            raise EOFError
        file = SharedFile(descriptors[0])
        return lambda: unpack_request(file.map(sizes))

    def _send(self, call: int, packed: Packed) -> None:
        with self._sending:
            if packed.buffers or len(packed.pickled) >= LARGE:
                start = self._space.take(sizes := sizes_of(packed))
                self._replies.write(packed, start)
                message = pickle.dumps((call, sizes, start))
            else:
                message = pickle.dumps((call, packed.pickled, None))
            with contextlib.suppress(ConnectionError):  # the listener sees that too
                self._messages.sendall(len(message).to_bytes(LENGTH_BYTES) + message)
