"""Workers that are processes on this machine: starting one, calling it, and seeing it end."""

import asyncio
import contextlib
import functools
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

from asyncloader.runtime.loop import call_soon, start_task, unless_done
from asyncloader.runtime.threads import blocking_pool
from asyncloader.workers.payload import Payload, SharedPayload
from asyncloader.workers.pickling import Packed, register_classes_for_fork, unpack_reply
from asyncloader.workers.pool import GRACE, WorkerLost
from asyncloader.workers.process import child
from asyncloader.workers.process.shared_memory import SharedFile, sizes_of

_LIGHT_BYTES = 1 << 20  # copied in about the time that a trip to a thread and back takes
_GRACE_AT_EXIT = 0.2
_FORK_SECONDS = 20.0
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[5:]; numbers = [*map(int, sys.argv[1:5])]; del sys.argv[1:]"
    "\nfrom asyncloader.workers.process.child import serve; serve(*numbers)"
)

_launch_locks: dict[int, threading.Lock] = {}  # by pid, as a forked worker's copy is held


class ProcessBackend:
    elastic = False

    def __init__(self, fork: bool) -> None:
        self.inherits = fork

    def share(self, payload: Payload) -> SharedPayload:
        if self.inherits:
            register_classes_for_fork()
            return SharedPayload(payload, may_draw=True)
        packed, may_draw = payload.pack(', or pass multiprocessing_context="fork"')
        file = SharedFile()
        file.write(packed, 0)
        return SharedPayload((file, sizes_of(packed)), may_draw)

    def start(self, shared: SharedPayload) -> "_Process":
        return _Process(shared.handle if self.inherits else None)


class _Process:
    """The parent's end of the connection to one worker. `child.py` describes the messages."""

    def __init__(self, inherited: Payload | None) -> None:
        self.alive = True
        self._inherits = inherited is not None
        self._replies = SharedFile()
        self._ids = itertools.count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._started = asyncio.Event()
        self._end = "was closed"
        self.task = start_task(self._run(inherited), "worker")

    async def call(self, request: Packed, shared: SharedPayload | None = None) -> Any:
        await self._started.wait()
        if self.task.done():
            raise WorkerLost(self._end)
        sizes = None
        if shared and not self._inherits:
            file, sizes = shared.handle
            with contextlib.suppress(OSError):  # it has died, which `_run` is about to find
                socket.send_fds(self._files, [b"."], [file.descriptor])
        answer = self._calls[call := next(self._ids)] = asyncio.get_running_loop().create_future()
        buffers = list(map(pickle.PickleBuffer, request.buffers))
        self._send("call", call, request.pickled, buffers, sizes)
        if (found := await answer) is None:
            raise WorkerLost(self._end)
        body, start = found
        if start is None:
            return unpack_reply(Packed(body, ()))
        try:
            if sum(body) <= _LIGHT_BYTES:
                return self._fetch(body, start)
            return await blocking_pool.run(self._fetch, body, start)
        finally:
            self._send("free", start)

    def close(self) -> None:
        self.alive = False
        if self._writer:
            self._writer.transport.abort()

    def _fetch(self, sizes: list[int], start: int) -> Any:
        return unpack_reply(self._replies.copy_out(sizes, start))

    def _send(self, *message: Any) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(pickle.dumps(message, 5))

    async def _run(self, inherited: Payload | None) -> None:
        loop = asyncio.get_running_loop()
        launched, ended = loop.create_future(), loop.create_future()
        watch = functools.partial(_launch_and_wait, self._replies, inherited, launched, ended)
        try:
            threading.Thread(target=watch, name="asyncloader-worker", daemon=True).start()
            pid, messages, self._files = await launched
            with messages, self._files:
                grace = GRACE
                try:
                    await self._receive_replies(messages)
                except asyncio.CancelledError:  # the interpreter is exiting
                    grace = _GRACE_AT_EXIT
                finally:
                    died = self.alive
                    self.close()
                    await _kill_after(grace, pid, ended)
            status = await ended
            if died:
                self._end = f"(pid {pid}) {_in_words(status)}"
        except Exception as error:
            self._end = f"could not be started: {error}"
        finally:
            self.alive = False
            self._started.set()
            for answer in self._calls.values():
                unless_done(answer, answer.set_result, None)

    async def _receive_replies(self, messages: socket.socket) -> None:
        reader, self._writer = await asyncio.open_connection(sock=messages)
        self._started.set()
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while self.alive:
                length = int.from_bytes(await reader.readexactly(child.LENGTH_BYTES))
                call, *found = pickle.loads(await reader.readexactly(length))
                answer = self._calls.pop(call)
                unless_done(answer, answer.set_result, found)


def _launch_and_wait(
    replies: SharedFile,
    inherited: Payload | None,
    launched: asyncio.Future[Any],
    ended: asyncio.Future[int],
) -> None:
    """A thread for each worker: Linux takes the end of this thread for the parent's death."""
    loop = launched.get_loop()
    try:
        # A worker forked meanwhile would keep this one's end of its sockets open.
        with _launch_locks.setdefault(os.getpid(), threading.Lock()):
            pid, *sockets = _launch(replies, inherited)
    except Exception as error:
        call_soon(loop, unless_done, launched, launched.set_exception, error)
    else:
        call_soon(loop, unless_done, launched, launched.set_result, (pid, *sockets))
        call_soon(loop, unless_done, ended, ended.set_result, _exit_status(pid))


def _launch(
    replies: SharedFile, inherited: Payload | None
) -> tuple[int, socket.socket, socket.socket]:
    """A new worker's pid, and the sockets that carry messages and descriptors to it."""
    # The worker inherits this, so that Ctrl-C cannot reach it before it is able to ignore it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    with contextlib.ExitStack() as on_error, contextlib.ExitStack() as always:
        descriptors, ours = [], []
        for _ in "messages", "files":
            here, there = socket.socketpair()
            ours.append(on_error.enter_context(child.keep_from_forks(here)))
            descriptors.append(always.enter_context(there).fileno())
        messages, files = ours
        descriptors.append(replies.descriptor)
        pid = _fork(descriptors, inherited, files) if inherited else _spawn(descriptors)
        on_error.pop_all()
    return pid, messages, files


def _spawn(descriptors: Sequence[int]) -> int:
    """A fresh interpreter never runs the user's `__main__`, so that needs no guard."""
    process = subprocess.Popen(
        [sys.executable, "-u", "-c", _PROGRAM, *map(str, (os.getpid(), *descriptors, *sys.path))],
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        env={**os.environ, **_ONE_THREAD},
    )
    process.returncode = 0  # so that it leaves the waiting to `_exit_status`
    return process.pid


def _fork(descriptors: Sequence[int], payload: Payload, files: socket.socket) -> int:
    child.flush_output()  # or the child would print what is buffered again
    parent = os.getpid()
    if not (pid := os.fork()):
        child.serve_after_fork(parent, descriptors, payload)
    # The child first frees what the other threads held, which can wait for threads it lacks.
    files.settimeout(_FORK_SECONDS)
    try:
        files.recv(1)
    except TimeoutError:
        os.kill(pid, signal.SIGKILL)
        _exit_status(pid)
        raise RuntimeError(
            "the fork hung, as it does after some libraries (such as PyAV) have run threads "
            'of their own; leave multiprocessing_context="fork" out'
        ) from None
    return pid


async def _kill_after(seconds: float, pid: int, ended: asyncio.Future[int]) -> None:
    try:
        await asyncio.wait([ended], timeout=seconds)
    finally:
        if not ended.done():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _exit_status(pid: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # the program ignores SIGCHLD
        return 0


def _in_words(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
    hint = ", which is what the system does when it runs out of memory" * (name == "SIGKILL")
    return f"was killed by {name}{hint}"
