"""Starting a worker process, as a fresh interpreter or as a fork."""

import asyncio
import contextlib
import contextvars
import gc
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Protocol

from asyncloader.workers.payload import Payload
from asyncloader.workers.pickling import adopt_forked_classes
from asyncloader.workers.process.child import leave, serve

_FORK_SECONDS = 20.0
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[5:]; numbers = [*map(int, sys.argv[1:5])]; del sys.argv[1:]"
    "\nfrom asyncloader.workers.process.child import serve; serve(*numbers)"
)


class Child(Protocol):
    pid: int

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...

    def kill(self) -> None: ...


def launch(descriptors: Sequence[int], inherited: Payload | None) -> Child:
    """Call this on a thread that lasts: Linux takes that thread's end for the parent's death."""
    parent = os.getpid()
    with _interrupts_blocked():
        if inherited:
            return _Fork(parent, descriptors, inherited)
        # This never runs the user's `__main__`, so that needs no guard.
        numbers = map(str, (parent, *descriptors))
        return subprocess.Popen(
            [sys.executable, "-u", "-c", _PROGRAM, *numbers, *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            env={**os.environ, **_ONE_THREAD},
        )


@contextlib.contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """The child inherits the mask, so Ctrl-C cannot reach it before it is able to ignore it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Fork:
    def __init__(self, parent: int, descriptors: Sequence[int], payload: Payload) -> None:
        for stream in sys.stdout, sys.stderr:  # or the child would print what is buffered again
            with contextlib.suppress(Exception):
                stream.flush()
        self._status: int | None = None
        ours, theirs = socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            try:
                theirs.send(b".")
                theirs.close()
                ours.close()
                gc.freeze()  # collecting would copy the parent's pages, and close its resources
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                asyncio._set_running_loop(None)
                adopt_forked_classes()
                messages, files, outbox = descriptors
                contextvars.Context().run(serve, parent, messages, files, outbox, payload)
            finally:
                leave(1)
        with ours, theirs:
            self._await_start(ours)

    def _await_start(self, line: socket.socket) -> None:
        # The child first frees what the other threads held, which can wait for threads it lacks.
        line.settimeout(_FORK_SECONDS)
        try:
            line.recv(1)
        except TimeoutError:
            self.kill()
            self.wait()
            raise RuntimeError(
                "the fork hung, as it does after some libraries (such as PyAV) have run threads "
                'of their own; leave multiprocessing_context="fork" out'
            ) from None

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int:
        return self._reap(0) or 0

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def _reap(self, flags: int) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self.pid, flags)
            except ChildProcessError:  # the program ignores SIGCHLD
                pid, status = self.pid, 0
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status
