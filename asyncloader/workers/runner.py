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
from asyncloader.workers.dispatcher import RemoteRun
from asyncloader.workers.payload import Cargo
from asyncloader.workers.pool import Crew, Workplace, wind_up_soon


class RemoteRunner:
    """Keeps its workers between runs, since starting one takes seconds if it imports torch.

    Unless they are persistent, each run sends them the dataset anew.
    """

    def __init__(
        self,
        workplace: Workplace,
        engines: int,
        worker_init_fn: Callable[[int], Any] | None,
        persistent: bool,
    ) -> None:
        self.engines = engines
        self._worker_init_fn = worker_init_fn
        self._persistent = persistent
        self._workplace = workplace
        self._crews: dict[int, Crew] = {}  # by process, as a fork cannot use its parent's workers
        weakref.finalize(self, _dismiss_soon, self._crews).atexit = False

    def loop_for(self, recipe: Recipe, caller_loop: asyncio.AbstractEventLoop) -> None:
        return None

    def start(
        self, job: LoadSpec, recipe: Recipe, emit: Emit, caller_loop: asyncio.AbstractEventLoop
    ) -> RemoteRun:
        crew = Crew(self._workplace)
        own_crew = self._workplace.inherits and not self._persistent
        if not own_crew:
            crew = self._crews.setdefault(os.getpid(), crew)
        cargo = Cargo.of(job, recipe, self._worker_init_fn)
        return RemoteRun(crew, own_crew, self.engines, self._persistent, cargo, recipe, emit)

    async def aclose(self) -> None:
        if crew := self._crews.pop(os.getpid(), None):
            await on_loop(background_loop(), crew.dismiss())


def _dismiss_soon(crews: dict[int, Crew]) -> None:
    if crew := crews.get(os.getpid()):
        wind_up_soon(crew.dismiss)
