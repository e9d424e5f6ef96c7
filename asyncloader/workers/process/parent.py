"""Workers that are processes on this machine."""

import asyncio
import contextlib
import itertools
import os
import pickle
import signal
import socket
from typing import Any

from asyncloader.runtime.threads import blocking_pool
from asyncloader.workers.payload import Payload
from asyncloader.workers.pickling import Packed, register_classes_for_fork, unpack_reply
from asyncloader.workers.pool import GRACE, SharedPayload, WorkerLost, spawn
from asyncloader.workers.process.launching import Child, launch
from asyncloader.workers.process.shared_memory import SharedFile, sizes_of
from asyncloader.workers.process.wire import LENGTH, frame, keep_from_forks

_LIGHT_BYTES = 1 << 20  # copied in about the time that a trip to a thread and back takes
_PATIENCE_AT_EXIT = 0.2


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
    """The parent's end of the connection to one worker."""

    def __init__(self, inherited: Payload | None) -> None:
        self.alive = True
        self._inherits = inherited is not None
        self._outbox = SharedFile()
        self._ids = itertools.count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._connected = asyncio.Event()
        self._hung_up = asyncio.Event()
        self._cause_of_death = "was closed"
        self._life = spawn(self._live(inherited))

    async def call(self, request: Packed, shared: SharedPayload | None = None) -> Any:
        await self._connected.wait()
        if self._life.done():
            raise WorkerLost(self._cause_of_death)
        sizes = None
        if shared and not self._inherits:
            file, sizes = shared.handle
            with contextlib.suppress(OSError):  # it has died, which `_live` is about to find
                socket.send_fds(self._files, [b"."], [file.descriptor])
        answer = self._calls[call := next(self._ids)] = asyncio.get_running_loop().create_future()
        buffers = list(map(pickle.PickleBuffer, request.buffers))
        self._send("call", call, request.pickled, buffers, sizes)
        if (found := await answer) is None:
            raise WorkerLost(self._cause_of_death)
        body, start = found
        if start is None:
            return unpack_reply(Packed(body, ()))
        try:
            if sum(body) <= _LIGHT_BYTES:
                return self._fetch(body, start)
            return await blocking_pool.run(self._fetch, body, start)
        finally:
            self._send("free", start)

    async def aclose(self) -> None:
        self.alive = False
        self._hung_up.set()
        await asyncio.wait([self._life])

    def _fetch(self, sizes: list[int], start: int) -> Any:
        return unpack_reply(self._outbox.copy_out(sizes, start))

    def _send(self, *message: Any) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(frame(message))

    async def _live(self, inherited: Payload | None) -> None:
        try:
            with contextlib.ExitStack() as stack:
                child, messages = await self._launch(stack, inherited)
                reader, self._writer = await asyncio.open_connection(sock=messages)
                stack.callback(self._writer.close)
                stack.callback(spawn(self._listen(reader)).cancel)
                self._connected.set()
                patience = _PATIENCE_AT_EXIT
                with contextlib.suppress(asyncio.CancelledError):  # the interpreter is exiting
                    await self._hung_up.wait()
                    patience = GRACE
                died, self.alive = self.alive, False
                self._writer.transport.abort()
                status = await _exit_status(child, patience)
                if died:
                    self._cause_of_death = f"(pid {child.pid}) {_in_words(status)}"
        except Exception as error:
            self._cause_of_death = f"could not be started: {error}"
        finally:
            self.alive = False
            self._connected.set()
            for answer in self._calls.values():
                if not answer.done():
                    answer.set_result(None)

    async def _launch(
        self, stack: contextlib.ExitStack, inherited: Payload | None
    ) -> tuple[Child, socket.socket]:
        async with _launching():  # a sibling forked meanwhile would keep this worker's end open
            messages, theirs = socket.socketpair()
            stack.enter_context(keep_from_forks(messages))
            with theirs:
                self._files, their_files = socket.socketpair()
                stack.enter_context(keep_from_forks(self._files))
                with their_files:
                    descriptors = theirs.fileno(), their_files.fileno(), self._outbox.descriptor
                    child = await blocking_pool.run(launch, descriptors, inherited)
        stack.callback(child.wait)
        stack.callback(child.kill)
        return child, messages

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                (length,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
                call, *found = pickle.loads(await reader.readexactly(length))
                if not (answer := self._calls.pop(call)).done():
                    answer.set_result(found)
        self._hung_up.set()


def _launching() -> asyncio.Lock:
    return _launch_locks.setdefault(os.getpid(), asyncio.Lock())


_launch_locks: dict[int, asyncio.Lock] = {}


async def _exit_status(child: Child, patience: float) -> int:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + patience
    while (status := child.poll()) is None:
        if loop.time() > deadline:
            child.kill()
        await asyncio.sleep(0.002)
    return status


def _in_words(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
    hint = ", which is what the system does when it runs out of memory" * (name == "SIGKILL")
    return f"was killed by {name}{hint}"
