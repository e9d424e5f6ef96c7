"""What the loader needs of the place where the engine runs, and the place that is this process."""

import asyncio
from typing import Literal, Protocol

from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.consumer import Consumer
from asyncloader.engine.engine import Engine
from asyncloader.engine.messages import BatchRequest, Emit, LoadSpec
from asyncloader.runtime.loop import background_loop
from asyncloader.runtime.steps import Where


class Run(Protocol):
    """Engines at work on one epoch. `Engine` is one. Methods are called from any thread."""

    def submit(self, request: BatchRequest) -> None:
        """Never blocks. Each request gets exactly one result, unless the run is stopped first."""

    def concurrency(self) -> int:
        """How many samples each engine could usefully work on at once."""

    def reads_in_flight(self) -> int: ...

    def awaiting(self, number: int) -> str:
        """What a request is still waiting for, in words."""

    def pause(self) -> None:
        """Start nothing more. May run in a finaliser, so it must not block or take a lock."""

    def resume(self) -> bool:
        """Go on after a pause, or return False if the requests must go to a new run."""

    def stop(self) -> None:
        """As `pause`, but for good."""

    async def closed(self) -> None:
        """After a pause, wait until the work has ended; raise what the dataset's exit raised."""


class Runner(Protocol):
    """Belongs to one loader, and starts a run for each epoch. Runs may overlap."""

    engines: int

    def users_loop(
        self, caller_loop: asyncio.AbstractEventLoop
    ) -> asyncio.AbstractEventLoop | None:
        """The loop that runs the dataset's async code, or None if other processes do."""

    def start(self, spec: LoadSpec, recipe: Recipe, emit: Emit, *, consumer: Consumer) -> Run:
        """Never blocks for long. `recipe` is the spec's, made in this process."""

    async def aclose(self) -> None:
        """Let go of what is kept between runs. A later `start` must still work."""


class LocalRunner:
    """Unless told where, keeps users' async code on their loop and takes all else off it."""

    engines = 1

    def __init__(self, where: Literal["loop", "thread"] | None = None) -> None:
        self._where = where

    def users_loop(self, caller_loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop:
        return background_loop() if self._where == "thread" else caller_loop

    def start(self, spec: LoadSpec, recipe: Recipe, emit: Emit, *, consumer: Consumer) -> Engine:
        def loop_for(where: Where) -> asyncio.AbstractEventLoop:
            on_users_loop = where is Where.CALLER_LOOP or self._where == "loop"
            return self.users_loop(consumer.loop) if on_users_loop else background_loop()

        return Engine(spec, recipe, emit, consumer, loop_for)

    async def aclose(self) -> None:
        pass
