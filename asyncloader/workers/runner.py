"""A runner whose engines are in other processes."""

import asyncio
import os
import weakref
from collections.abc import Callable
from typing import Any

from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.messages import LoadSpec
from asyncloader.engine.runner import Emit
from asyncloader.runtime.loop import background_loop, on_loop
from asyncloader.workers.dispatcher import Dispatcher
from asyncloader.workers.payload import Payload
from asyncloader.workers.pool import Backend, WorkerPool, start_cleanup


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
        # By process, as a fork cannot use its parent's workers.
        self._pools: dict[int, WorkerPool] = {}
        weakref.finalize(self, _close_soon, self._pools).atexit = False

    def loop_for(self, recipe: Recipe, caller_loop: asyncio.AbstractEventLoop) -> None:
        return None

    def start(
        self, spec: LoadSpec, recipe: Recipe, emit: Emit, caller_loop: asyncio.AbstractEventLoop
    ) -> Dispatcher:
        pool = WorkerPool(self._backend)
        own_pool = self._backend.inherits and not self._persistent
        if not own_pool:
            pool = self._pools.setdefault(os.getpid(), pool)
        payload = Payload.of(spec, recipe, self._worker_init_fn)
        return Dispatcher(pool, own_pool, self.engines, self._persistent, payload, recipe, emit)

    async def aclose(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            await on_loop(background_loop(), pool.aclose())


def _close_soon(pools: dict[int, WorkerPool]) -> None:
    if pool := pools.get(os.getpid()):
        start_cleanup(pool.aclose)
