"""The workers that a loader has, whatever kind they are. All of it runs on the background loop."""

import asyncio
from collections import defaultdict
from typing import Any, Protocol

from asyncloader.workers.payload import Payload, SharedPayload
from asyncloader.workers.pickling import Packed

GRACE = 1.0
"""Seconds for which a worker that is told to stop is waited for."""


class WorkerLost(Exception):
    """A worker died. The message says how."""


class WorkerStuck(Exception):
    """A worker cannot open a run, as a call from one that has ended has yet to return."""


class Worker(Protocol):
    """The way to one `WorkerServer`."""

    alive: bool

    task: asyncio.Task[None]
    """Starts the worker, and ends once it is gone. It never raises."""

    async def call(self, request: Packed, shared: SharedPayload | None = None) -> Any:
        """The unpickled reply, or `WorkerLost`."""

    def close(self) -> None:
        """Tell the worker to end. It is killed if that takes longer than `GRACE`."""


class Backend(Protocol):
    """A kind of worker."""

    elastic: bool
    """Workers come late and go early as a matter of course, so work goes to those present."""

    inherits: bool
    """A worker is forked with its payload, so it can never get another."""

    def share(self, payload: Payload) -> SharedPayload:
        """May block."""

    def start(self, shared: SharedPayload) -> Worker:
        """Returns at once, while the worker starts."""


class WorkerPool:
    """Starts workers as they are first needed, and again if they have died or been closed."""

    def __init__(self, backend: Backend, size: int, persistent: bool) -> None:
        self.backend, self.size, self.persistent = backend, size, persistent
        self.kept: SharedPayload | None = None
        """The payload that persistent workers keep."""
        self.opening: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        """A worker opens one run at a time, so `worker_init_fn` finds the right dataset."""
        self._workers: dict[int, Worker] = {}

    @property
    def serves_one_run(self) -> bool:
        return self.backend.inherits and not self.persistent

    def has_started(self, number: int) -> bool:
        return number in self._workers and self._workers[number].alive

    def worker(self, number: int, shared: SharedPayload) -> Worker:
        if not self.has_started(number):
            self._workers[number] = self.backend.start(shared)
        return self._workers[number]

    def close(self) -> None:
        workers, self._workers, self.kept = self._workers, {}, None
        for worker in workers.values():
            worker.close()

    async def aclose(self) -> None:
        tasks = [worker.task for worker in self._workers.values()]
        self.close()
        if tasks:
            await asyncio.wait(tasks)
