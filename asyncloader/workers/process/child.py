"""The life of a worker process.

A message is a tuple of plain values, pickled. The parent sends `("free", start)` and `("call", id,
pickled, buffers, place)`, where `place` is None or the number and the sizes of a payload's file.
The worker answers a call with `(id, pickled, None)`, or with `(id, sizes, start)` for a reply that
is in its shared file. An answer follows its length, since the parent reads without blocking.
"""

import asyncio
import contextlib
import functools
import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from asyncloader.workers.payload import Payload
from asyncloader.workers.pickling import LARGE, Packed, unpack_request
from asyncloader.workers.pool import GRACE
from asyncloader.workers.process.shared_memory import SharedFile, Space, sizes_of
from asyncloader.workers.server import WorkerServer

LENGTH_BYTES = 4


def serve(connection: "Connection", loop: asyncio.AbstractEventLoop) -> NoReturn:
    """Answer the parent until it hangs up."""
    asyncio.set_event_loop(loop)
    threading.Thread(target=_listen, args=(connection, loop), name="asyncloader-requests").start()
    try:
        loop.run_forever()
    finally:
        exit_at_once(1)


def flush_output() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()


def exit_at_once(status: int) -> NoReturn:
    """Exit without the interpreter's clean-up, which is slow, and after a fork is the parent's."""
    flush_output()
    os._exit(status)


def _listen(connection: "Connection", loop: asyncio.AbstractEventLoop) -> None:
    server = WorkerServer(loop, shares_machine=True)
    try:
        connection.pass_requests_to(server)
    except (EOFError, ConnectionError, pickle.UnpicklingError):  # the parent has hung up
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(server.aclose(), loop).result(GRACE / 2)
        exit_at_once(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        exit_at_once(1)


class Connection:
    """The worker's end of the connection."""

    def __init__(
        self,
        messages: socket.socket,
        take_file: Callable[[int], int],
        replies: int,
        inherited: Payload | None,
    ) -> None:
        self._messages = messages
        messages.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        self._take_file = take_file
        self._replies = SharedFile(replies)
        self._inherited = inherited
        self._space = Space()
        self._sending = threading.Lock()

    def pass_requests_to(self, server: WorkerServer) -> None:
        incoming = self._messages.makefile("rb")
        while True:
            match pickle.load(incoming):
                case "free", start:
                    self._space.free(start)
                case "call", call, pickled, buffers, place:
                    send = functools.partial(self._send, call)
                    server.handle(Packed(pickled, buffers), send, self._payload_fetcher(place))

    def _payload_fetcher(self, place: tuple[int, list[int]] | None) -> Callable[[], Payload] | None:
        if inherited := self._inherited:
            return lambda: inherited
        if place is None:
            return None
        number, sizes = place
        file = SharedFile(self._take_file(number))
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
