"""The life of a worker process."""

import asyncio
import contextlib
import ctypes
import functools
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

import uvloop

from asyncloader.workers.payload import Payload
from asyncloader.workers.pickling import LARGE, Packed, unpack_request
from asyncloader.workers.pool import GRACE
from asyncloader.workers.process.shared_memory import SharedFile, Space, sizes_of
from asyncloader.workers.process.wire import LENGTH, frame, keep_from_forks
from asyncloader.workers.server import WorkerServer

_PR_SET_PDEATHSIG = 1


def serve(
    parent: int, messages: int, files: int, outbox: int, inherited: Payload | None = None
) -> NoReturn:
    """Answer the parent until it hangs up. The arguments after its pid are descriptors."""
    # Ctrl-C reaches the whole process group, and is the parent's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    if sys.platform == "linux":  # the socket tells too, but not while a call keeps the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        leave(0)
    for descriptor in messages, files, outbox:
        os.set_inheritable(descriptor, False)
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    connection = _Connection(messages, files, outbox, inherited)
    threading.Thread(target=_listen, args=(connection, loop), name="asyncloader-requests").start()
    try:
        loop.run_forever()
    finally:
        leave(1)


def leave(status: int) -> NoReturn:
    """Exit without the interpreter's clean-up, which is slow, and after a fork is the parent's."""
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(status)


def _listen(connection: "_Connection", loop: asyncio.AbstractEventLoop) -> None:
    server = WorkerServer(loop, shares_machine=True)
    try:
        connection.pass_requests_to(server)
    except (EOFError, ConnectionError):
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(server.aclose(), loop).result(GRACE / 2)
        leave(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        leave(1)


class _Connection:
    """The worker's end of the connection."""

    def __init__(self, messages: int, files: int, outbox: int, inherited: Payload | None) -> None:
        self._messages = keep_from_forks(socket.socket(fileno=messages))
        self._files = keep_from_forks(socket.socket(fileno=files))
        self._incoming = self._messages.makefile("rb")
        self._outbox = SharedFile(outbox)
        self._inherited = inherited
        self._space = Space()
        self._sending = threading.Lock()

    def pass_requests_to(self, server: WorkerServer) -> None:
        while True:
            (length,) = LENGTH.unpack(self._read(LENGTH.size))
            match pickle.loads(self._read(length)):
                case "free", start:
                    self._space.free(start)
                case "call", call, pickled, buffers, payload:
                    send = functools.partial(self._send, call)
                    server.handle(Packed(pickled, buffers), send, self._payload_fetcher(payload))

    def _read(self, length: int) -> bytes:
        if len(data := self._incoming.read(length)) < length:
            raise EOFError
        return data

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
                self._outbox.write(packed, start)
                message = frame((call, sizes, start))
            else:
                message = frame((call, packed.pickled, None))
            with contextlib.suppress(ConnectionError):  # the listener sees that too
                self._messages.sendall(message)
