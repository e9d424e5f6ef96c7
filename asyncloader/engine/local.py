"""The engine in this process: on the caller's loop, or on the background loop."""

import asyncio
from typing import Literal

from asyncloader.datasets.recipe import Recipe
from asyncloader.engine import Engine
from asyncloader.engine.messages import LoadSpec
from asyncloader.engine.runner import Emit
from asyncloader.runtime.loop import background_loop


class LocalRunner:
    """Unless told where, keeps users' async code on their loop and takes all else off it."""

    engines = 1

    def __init__(self, where: Literal["loop", "thread"] | None = None) -> None:
        self._where = where

    def loop_for(
        self, recipe: Recipe, caller_loop: asyncio.AbstractEventLoop
    ) -> asyncio.AbstractEventLoop:
        on_caller_loop = self._where == "loop" if self._where else recipe.on_caller_loop
        return caller_loop if on_caller_loop else background_loop()

    def start(
        self, job: LoadSpec, recipe: Recipe, emit: Emit, caller_loop: asyncio.AbstractEventLoop
    ) -> Engine:
        loop = self.loop_for(recipe, caller_loop)
        return Engine(job, recipe, emit, loop, user_loop=loop if self._where else caller_loop)

    async def aclose(self) -> None:
        pass
