"""A runner whose engines are in other processes."""

import asyncio
import weakref
from collections.abc import Callable
from typing import Any

from asyncloader.collate import default_collate
from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.consumer import Consumer
from asyncloader.engine.messages import Emit, LoadSpec
from asyncloader.runtime.loop import background_loop, call_soon, on_loop
from asyncloader.workers.dispatcher import Dispatcher
from asyncloader.workers.payload import Payload
from asyncloader.workers.pool import Backend, WorkerPool


class WorkerRunner:
    """Keeps its workers between runs, since starting one takes seconds if it imports torch.

    Unless they are persistent, each run sends them the dataset anew.
    """

    def __init__(
        self,
        backend: Backend,
        engines: int,
        worker_init_fn: Callable[[int], Any] | None,
        persistent: bool,
    ) -> None:
        self.engines = engines
        self._worker_init_fn = worker_init_fn
        self._persistent = persistent
        self._backend = backend
        # A forked child has a new background loop, and cannot use its parent's workers.
        self._pools: dict[asyncio.AbstractEventLoop, WorkerPool] = {}
        weakref.finalize(self, _close_soon, self._pools).atexit = False

    def users_loop(self, caller_loop: asyncio.AbstractEventLoop) -> None:
        return None

    def start(
        self, spec: LoadSpec, recipe: Recipe, emit: Emit, *, consumer: Consumer
    ) -> Dispatcher:
        pool = WorkerPool(self._backend, self.engines, self._persistent)
        if not pool.serves_one_run:
            pool = self._pools.setdefault(background_loop(), pool)
        payload = Payload.of(spec, recipe, self._worker_init_fn)
        # Arrays inside a user's own batch class would be pinned without torch's knowledge.
        allocator = consumer.allocator if spec.collate_fn is default_collate else None
        return Dispatcher(pool, payload, recipe, emit, allocator)

    async def aclose(self) -> None:
        if pool := self._pools.get(loop := background_loop()):
            await on_loop(loop, pool.aclose())


def _close_soon(pools: dict[asyncio.AbstractEventLoop, WorkerPool]) -> None:
    for loop, pool in pools.items():
        call_soon(loop, pool.close)
