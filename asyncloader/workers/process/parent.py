"""Workers that are processes on this machine: starting one, calling it, and seeing it end."""

import asyncio
import contextlib
import functools
import itertools
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from asyncloader.runtime.loop import call_soon, start_task, unless_done
from asyncloader.runtime.threads import blocking_pool
from asyncloader.workers.payload import Payload, SharedPayload
from asyncloader.workers.pickling import Packed, register_classes_for_fork, unpack_reply
from asyncloader.workers.pool import GRACE, WorkerLost
from asyncloader.workers.process.child import LENGTH_BYTES
from asyncloader.workers.process.launch import Child
from asyncloader.workers.process.shared_memory import SharedFile, sizes_of

if sys.platform == "win32":
    from asyncloader.workers.process.windows import launch
else:
    from asyncloader.workers.process import fork_server
    from asyncloader.workers.process.posix import launch

_LIGHT_BYTES = 1 << 20  # copied in about the time that a trip to a thread and back takes
_GRACE_AT_EXIT = 0.2

_launch_locks: dict[int, threading.Lock] = {}  # by pid, as a forked worker's copy is held


class ProcessBackend:
    elastic = False

    def __init__(self, start_method: str | None) -> None:
        self.inherits = start_method == "fork"
        self._may_use_server = start_method in (None, "forkserver")

    def share(self, payload: Payload) -> SharedPayload:
        if self.inherits:
            register_classes_for_fork()
            return SharedPayload(payload, may_draw=True)
        advice = ', or pass multiprocessing_context="fork"' * hasattr(os, "fork")
        packed, contents = payload.pack(advice)
        file = SharedFile()
        file.write(packed, 0)
        return SharedPayload((file, sizes_of(packed)), *contents)

    def start(self, shared: SharedPayload) -> "_Process":
        if sys.platform == "linux" and self._may_use_server and shared.slow_libraries:
            return _Process(functools.partial(fork_server.launch, libraries=shared.slow_libraries))
        inherited = shared.handle if self.inherits else None
        return _Process(functools.partial(launch, inherited=inherited), self.inherits)


class _Process:
    """The parent's end of the connection to one worker. `child.py` describes the messages."""

    def __init__(self, start: Callable[[int], Child], inherits: bool = False) -> None:
        self.alive = True
        self._inherits = inherits
        self._replies = SharedFile()
        self._ids = itertools.count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._started = asyncio.Event()
        self._end = "was closed"
        self.task = start_task(self._run(start), "worker")

    async def call(self, request: Packed, shared: SharedPayload | None = None) -> Any:
        await self._started.wait()
        if self.task.done():
            raise WorkerLost(self._end)
        place = None
        if shared and not self._inherits:
            file, sizes = shared.handle
            with contextlib.suppress(OSError):  # it has died, which `_run` is about to find
                place = self._child.send_file(file.descriptor), sizes
        answer = self._calls[call := next(self._ids)] = asyncio.get_running_loop().create_future()
        buffers = list(map(pickle.PickleBuffer, request.buffers))
        self._send("call", call, request.pickled, buffers, place)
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

    async def _run(self, start: Callable[[int], Child]) -> None:
        loop = asyncio.get_running_loop()
        launched: asyncio.Future[Child] = loop.create_future()
        ended: asyncio.Future[int] = loop.create_future()
        watch = functools.partial(_launch_and_wait, self._replies, start, launched, ended)
        try:
            threading.Thread(target=watch, name="asyncloader-worker", daemon=True).start()
            child = self._child = await launched
            with contextlib.closing(child):
                grace = GRACE
                try:
                    await self._receive_replies(child.messages)
                except asyncio.CancelledError:  # the interpreter is exiting
                    grace = _GRACE_AT_EXIT
                finally:
                    died = self.alive
                    self.close()
                    await _kill_after(grace, child, ended)
            status = await ended
            if died:
                self._end = f"(pid {child.pid}) {_in_words(status)}"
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
                length = int.from_bytes(await reader.readexactly(LENGTH_BYTES))
                call, *found = pickle.loads(await reader.readexactly(length))
                answer = self._calls.pop(call)
                unless_done(answer, answer.set_result, found)


def _launch_and_wait(
    replies: SharedFile,
    start: Callable[[int], Child],
    launched: asyncio.Future[Child],
    ended: asyncio.Future[int],
) -> None:
    """A thread for each worker: Linux takes the end of this thread for the parent's death."""
    loop = launched.get_loop()
    try:
        # A worker forked meanwhile would keep this one's end of its sockets open.
        with _launch_locks.setdefault(os.getpid(), threading.Lock()):
            child = start(replies.descriptor)
    except Exception as error:
        call_soon(loop, unless_done, launched, launched.set_exception, error)
    else:
        call_soon(loop, unless_done, launched, launched.set_result, child)
        try:
            call_soon(loop, unless_done, ended, ended.set_result, child.wait())
        except OSError as error:  # the fork server could not start it
            call_soon(loop, unless_done, ended, ended.set_exception, error)


async def _kill_after(seconds: float, child: Child, ended: asyncio.Future[int]) -> None:
    try:
        await asyncio.wait([ended], timeout=seconds)
    finally:
        if not ended.done():
            child.kill()


def _in_words(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
    hint = ", which is what the system does when it runs out of memory" * (name == "SIGKILL")
    return f"was killed by {name}{hint}"
