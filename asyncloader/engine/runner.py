"""What the loader needs of the place where the engine runs."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.messages import BatchRequest, BatchResult, LoadSpec

Emit = Callable[[BatchResult], None]


class Run(Protocol):
    """Engines at work on one job. `Engine` is one. Methods are called from any thread."""

    def submit(self, ticket: BatchRequest) -> None:
        """Never blocks. Each ticket gets exactly one result, unless the run is stopped first."""

    def width(self) -> int:
        """How many samples each engine could usefully work on at once."""

    def reads_in_flight(self) -> int: ...

    def awaiting(self, number: int) -> str:
        """What a ticket is still waiting for, in words."""

    def stop(self) -> None:
        """Start nothing more. May run in a finaliser, so it must not block or take a lock."""

    async def closed(self) -> None:
        """After `stop`, wait until the work has ended; raise what the dataset's exit raised."""


class Runner(Protocol):
    """Belongs to one loader, and starts a run for each iteration. Runs may overlap."""

    engines: int

    def loop_for(
        self, recipe: Recipe, caller_loop: asyncio.AbstractEventLoop
    ) -> asyncio.AbstractEventLoop | None:
        """The loop on which the dataset would run, or None if that is in another process."""

    def start(
        self, job: LoadSpec, recipe: Recipe, emit: Emit, caller_loop: asyncio.AbstractEventLoop
    ) -> Run:
        """Never blocks for long. `recipe` is the job's, made in this process."""

    async def aclose(self) -> None:
        """Let go of what is kept between runs. A later `start` must still work."""
