"""Starting a worker process on Linux and macOS, and its first steps."""

import asyncio
import contextlib
import contextvars
import ctypes
import gc
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import uvloop

from asyncloader.workers.payload import Payload
from asyncloader.workers.pickling import adopt_forked_classes
from asyncloader.workers.process.child import Connection, exit_at_once, flush_output, serve
from asyncloader.workers.process.launch import Child, environment, program

assert sys.platform != "win32"

_FORK_SECONDS = 20.0
_PR_SET_PDEATHSIG = 1

_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


@dataclass
class PosixChild:
    pid: int
    messages: socket.socket
    files: socket.socket

    def send_file(self, descriptor: int) -> int:
        socket.send_fds(self.files, [b"."], [descriptor])
        return 0  # they come in order

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        return exit_status(self.pid)

    def close(self) -> None:
        self.messages.close()
        self.files.close()


def launch(replies: int, inherited: Payload | None) -> Child:
    """A worker that is forked if it is to inherit its payload."""
    with connections(replies) as (descriptors, ours):
        pid = _fork(descriptors, inherited) if inherited else spawn(__name__, descriptors)
        child = PosixChild(pid, *ours)
        if inherited:
            _wait_for_fork(child)
    return child


@contextlib.contextmanager
def connections(replies: int, *more: str) -> Iterator[tuple[list[int], list[socket.socket]]]:
    """The descriptors to hand to a new process, and our ends of the sockets among them."""
    # The process inherits this, so that Ctrl-C cannot reach it before it is able to ignore it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    with contextlib.ExitStack() as on_error, contextlib.ExitStack() as always:
        descriptors, ours = [], []
        for _ in "messages", "files", *more:
            here, there = socket.socketpair()
            ours.append(on_error.enter_context(keep_from_forks(here)))
            descriptors.append(always.enter_context(there).fileno())
        yield [*descriptors, replies], ours
        on_error.pop_all()


def main(
    parent: int, messages: int, files: int, replies: int, inherited: Payload | None = None
) -> NoReturn:
    """The worker's own start. The arguments after its parent's pid are descriptors."""
    # Ctrl-C reaches the whole process group, and is the parent's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    if sys.platform == "linux":  # the socket tells too, but not while a call keeps the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        exit_at_once(0)
    for descriptor in messages, files, replies:
        os.set_inheritable(descriptor, False)
    for_messages, for_files = (keep_from_forks(socket.socket(fileno=d)) for d in (messages, files))
    for_files.setblocking(True)  # whatever `socket.setdefaulttimeout` says

    def take_file(_: int) -> int:
        if not (descriptors := socket.recv_fds(for_files, 1, 1)[1]):
            raise EOFError
        return descriptors[0]

    serve(Connection(for_messages, take_file, replies, inherited), uvloop.new_event_loop())


def exit_status(pid: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # the program ignores SIGCHLD
        return 0


def spawn(module: str, descriptors: Sequence[int]) -> int:
    """A fresh interpreter, which calls the module's `main` with our pid and the descriptors."""
    numbers = os.getpid(), *descriptors
    command = [sys.executable, "-u", "-c", program(module, len(numbers))]
    process = subprocess.Popen(
        [*command, *map(str, (*numbers, *sys.path))],
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        env=environment(),
    )
    process.returncode = 0  # so that it leaves the waiting to `exit_status`
    return process.pid


def _fork(descriptors: Sequence[int], payload: Payload) -> int:
    flush_output()  # or the child would print what is buffered again
    parent = os.getpid()
    if pid := os.fork():
        return pid
    messages, files, replies = descriptors
    try:
        os.write(files, b".")  # the fork has not hung
        gc.freeze()  # collecting would copy the parent's pages, and close its resources
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        asyncio._set_running_loop(None)
        adopt_forked_classes()
        contextvars.Context().run(main, parent, messages, files, replies, payload)
    finally:
        exit_at_once(1)


def _wait_for_fork(child: PosixChild) -> None:
    """The child first frees what the other threads held, which can wait for threads it lacks."""
    child.files.settimeout(_FORK_SECONDS)
    try:
        child.files.recv(1)
    except TimeoutError:
        child.kill()
        child.wait()
        raise RuntimeError(
            "the fork hung, as it does after some libraries (such as PyAV) have run threads "
            'of their own; leave multiprocessing_context="fork" out'
        ) from None


def keep_from_forks(connection: socket.socket) -> socket.socket:
    """A copy in a forked child would hide this process's death from the other end."""
    _sockets.add(connection)
    return connection


def _close_copies() -> None:
    for connection in list(_sockets):
        if (descriptor := connection.detach()) >= 0:
            os.close(descriptor)


os.register_at_fork(after_in_child=_close_copies)
