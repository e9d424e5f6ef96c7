"""A process that imports torch once, and forks the workers that need it. For Linux.

Unlike the user's process, it has no threads and none of the user's files, so forking it is safe.
A request is a worker's descriptors and a status socket, on which the server writes the worker's
pid, and later its exit status. If the fork fails, it writes the error's number, negated.
"""

import contextlib
import errno
import gc
import importlib
import os
import select
import signal
import socket
import struct
import sys
import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from asyncloader.workers.process import posix
from asyncloader.workers.process.child import exit_at_once, flush_output
from asyncloader.workers.process.launch import Child

assert sys.platform != "win32"

_NUMBER = struct.Struct("i")
_DESCRIPTORS_IN_A_REQUEST = 4
_LONGEST_MESSAGE = 256


class _Server:
    """The parent's end. The process lasts for as long as one of its workers refers to this."""

    def __init__(self, libraries: Sequence[str]) -> None:
        here, there = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with there:
            self.requests = posix.keep_from_forks(here)
            weakref.finalize(self, here.close).atexit = False
            here.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            here.send(" ".join(libraries).encode())
            pid = posix.spawn(__name__, [there.fileno()])
        threading.Thread(target=posix.exit_status, args=(pid,), daemon=True).start()


_servers = weakref.WeakValueDictionary[Hashable, _Server]()


@dataclass
class _ForkedChild(posix.PosixChild):
    status: socket.socket
    server: _Server | None

    def kill(self) -> None:
        if self.pid:
            super().kill()
        else:  # the server is still importing, and will find that nobody waits
            self.status.shutdown(socket.SHUT_RDWR)

    def wait(self) -> int:
        if (pid := self._next_number() or 0) < 0:
            raise OSError(-pid, os.strerror(-pid))
        self.pid = pid
        status = self._next_number()
        return -signal.SIGKILL if status is None else status  # it dies with the server

    def close(self) -> None:
        super().close()
        self.status.close()
        self.server = None

    def _next_number(self) -> int | None:
        with contextlib.suppress(OSError, struct.error):
            return int(_NUMBER.unpack(self.status.recv(_NUMBER.size, socket.MSG_WAITALL))[0])
        return None


def launch(replies: int, libraries: Sequence[str]) -> Child:
    """A worker that has `libraries` imported, and is otherwise like a fresh interpreter."""
    key = os.getpid(), tuple(libraries), tuple(sys.path), frozenset(os.environ.items())
    with posix.connections(replies, "status") as (descriptors, (messages, files, status)):
        status.setblocking(True)
        server = _servers.get(key)
        if not (server and _has_taken(server, descriptors)):
            server = _servers[key] = _Server(libraries)
            socket.send_fds(server.requests, [b"."], descriptors)
    return _ForkedChild(0, messages, files, status, server)


def _has_taken(server: _Server, descriptors: Sequence[int]) -> bool:
    with contextlib.suppress(ConnectionError):  # it has been killed
        return bool(socket.send_fds(server.requests, [b"."], descriptors))
    return False


def main(parent: int, descriptor: int) -> NoReturn:
    """The server's life. Its workers end with it, and it ends when the parent hangs up."""
    requests = posix.keep_from_forks(socket.socket(fileno=descriptor))
    requests.setblocking(True)
    gc.disable()  # an import leaves little garbage, and looking for it is slow
    for name in "numpy.random", *requests.recv(_LONGEST_MESSAGE).decode().split():
        with contextlib.suppress(Exception):  # the worker that needs it will report that
            importlib.import_module(name)
    gc.freeze()  # or a collection in each worker would copy the pages that they share
    gc.enable()

    ended, waker = map(posix.keep_from_forks, socket.socketpair())
    waker.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    statuses: dict[int, socket.socket] = {}
    poll = select.poll()
    for source in requests, ended:
        poll.register(source, select.POLLIN)
    while True:
        if requests.fileno() in dict(poll.poll()):
            if not (descriptors := socket.recv_fds(requests, 1, _DESCRIPTORS_IN_A_REQUEST)[1]):
                exit_at_once(0)
            messages, files, status, replies = descriptors
            connection = posix.keep_from_forks(socket.socket(fileno=status))
            _report(connection, pid := _fork(messages, files, replies))
            if pid > 0:
                statuses[pid] = connection
            else:
                connection.close()
        else:
            ended.recv(_LONGEST_MESSAGE)
        while statuses and (found := os.waitpid(-1, os.WNOHANG))[0]:
            if waiting := statuses.pop(found[0], None):
                with waiting:
                    _report(waiting, os.waitstatus_to_exitcode(found[1]))


def _fork(messages: int, files: int, replies: int) -> int:
    flush_output()
    server = os.getpid()
    try:
        pid = os.fork()
    except OSError as error:  # the server must go on, or every other worker would end with it
        pid = -(error.errno or errno.EAGAIN)
    if pid:
        for descriptor in messages, files, replies:
            os.close(descriptor)
        return pid
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        posix.main(server, messages, files, replies)
    finally:
        exit_at_once(1)


def _report(status: socket.socket, number: int) -> None:
    with contextlib.suppress(ConnectionError):  # the parent has stopped waiting
        status.sendall(_NUMBER.pack(number))
