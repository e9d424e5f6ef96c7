"""The workers that a loader has, whatever kind they are. All of it runs on the background loop."""

import asyncio
import atexit
import threading
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, Protocol

from asyncloader.runtime.loop import background_loop, call_soon, start_task
from asyncloader.workers.payload import Payload
from asyncloader.workers.pickling import Packed

GRACE = 1.0
"""Seconds for which a worker that is told to stop is waited for."""

_exiting = threading.Event()


class WorkerLost(Exception):
    """A worker died. The message says how."""


class WorkerStuck(Exception):
    """A worker cannot open a run, as a call from one that has ended has yet to return."""


class SharedPayload(NamedTuple):
    """Payload, in a place from which workers can fetch it."""

    handle: Any
    may_draw: bool


class Worker(Protocol):
    """The way to one `WorkerServer`."""

    alive: bool

    async def call(self, request: Packed, shared: SharedPayload | None = None) -> Any:
        """The unpickled reply, or `WorkerLost`."""

    async def aclose(self) -> None: ...


class Backend(Protocol):
    """A kind of worker."""

    elastic: bool
    """Workers come late and go early as a matter of course, so work goes to those present."""

    inherits: bool
    """A worker gets its payload by being born with it, so it can never get another."""

    def share(self, payload: Payload) -> SharedPayload:
        """May block."""

    def start(self, shared: SharedPayload) -> Worker:
        """Returns at once, while the worker starts."""


class WorkerPool:
    """Starts workers as they are first needed, and again if they have died."""

    def __init__(self, backend: Backend) -> None:
        background_loop()
        atexit.unregister(_exiting.set)
        atexit.register(_exiting.set)  # after the loop's own handler, so that it runs first
        self.backend = backend
        self.kept: asyncio.Future[SharedPayload] | None = None
        """The payload that persistent workers keep."""
        self.opening: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        """A worker opens one run at a time, so `worker_init_fn` finds the right dataset."""
        self._workers: dict[int, Worker] = {}

    def worker(self, number: int, shared: SharedPayload) -> Worker:
        if number not in self._workers or not self._workers[number].alive:
            self._workers[number] = self.backend.start(shared)
        return self._workers[number]

    async def aclose(self) -> None:
        workers, self._workers, self.kept = self._workers, {}, None
        await asyncio.gather(*(worker.aclose() for worker in workers.values()))


def start_cleanup(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """From any thread or finaliser. At exit it is too late, and cancelling ends the workers."""
    if not _exiting.is_set():
        call_soon(background_loop(), lambda: spawn(work()))


def spawn(coroutine: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
    return start_task(coroutine, "workers")
