"""What `async for` and `for` hold while they go through an epoch."""

import asyncio
import contextlib
import itertools
import logging
import math
import sys
import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any, Self

from asyncloader.loader.epoch import END, PENDING, Epoch
from asyncloader.loader.epochs import Epochs
from asyncloader.loader.waiting import wait_async, wait_blocking
from asyncloader.runtime.loop import background_loop, run_blocking, running_loop

logger = logging.getLogger("asyncloader")

OVERDUE = 30.0
"""Seconds after which a batch that has not come is logged."""

_TURN = 0.001  # the longest that ready batches keep the loop from its other tasks


class Pass:
    """One consumer's way through an epoch: its waiting, its time limit and its progress bar."""

    epoch: Epoch

    def __init__(
        self, epochs: Epochs, timeout: float, make_bar: Callable[[int], Any] | None
    ) -> None:
        self.begun = self.left = False
        self._epochs = epochs
        self._timeout = timeout or math.inf
        self._make_bar = make_bar
        self._bar: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._shares_loop = self._watching = False
        self._returned_at = self._yielded_at = 0.0

    async def next_async(self) -> Any:
        if self.left:
            return END
        asked_at = self._ask()
        if asked_at - self._yielded_at > _TURN:
            await asyncio.sleep(0)
            self._yielded_at = perf_counter()
        loop, logged = asyncio.get_running_loop(), 0
        while (batch := self._poll(loop)) is PENDING:
            patience, logged = self._patience(asked_at, logged)
            starved, since = self.epoch.is_starved(), perf_counter()
            await wait_async(self.epoch.flow, patience)
            self._yielded_at = perf_counter()
            self.epoch.recorder.starved += starved * (self._yielded_at - since)
        if batch is END:
            await self.epoch.flow.closed()
        elif self._shares_loop:
            self._watch_loop(loop)
        return self._answer(batch, asked_at)

    def next_blocking(self) -> Any:
        if self.left:
            return END
        asked_at, loop, logged = self._ask(), background_loop(), 0
        while (batch := self._poll(loop)) is PENDING:
            if running_loop() is loop:
                raise RuntimeError("code that a loader runs on its loop must use `async for`")
            patience, logged = self._patience(asked_at, logged)
            starved, since = self.epoch.is_starved(), perf_counter()
            wait_blocking(self.epoch.flow, patience)
            self.epoch.recorder.starved += starved * (perf_counter() - since)
        if batch is END and self.epoch.has_contexts:
            run_blocking(self.epoch.flow.closed())
        return self._answer(batch, asked_at)

    def leave(self) -> None:
        was_going, self.left = self.begun and not self.left, True
        if was_going:
            self._epochs.leave(self.epoch)
            if self._bar is not None:
                self._bar.close()

    async def closed(self) -> None:
        if self.begun:
            await self.epoch.flow.closed()

    def _ask(self) -> float:
        now = perf_counter()
        if not self.begun:
            # Not before: wrappers such as tqdm make iterators that they never use.
            self.epoch, self.begun = self._epochs.begin(), True
            self._bar = self._make_bar and self._make_bar(self.epoch.position.next)
            self._returned_at = self._yielded_at = now
        self._epochs.latest = self.epoch
        self.epoch.recorder.away += now - self._returned_at
        self.epoch.recorder.blocked += self._watching * (now - self._returned_at)
        return now

    def _poll(self, loop: asyncio.AbstractEventLoop) -> Any:
        epoch = self.epoch
        if self.left or epoch.over:
            return END
        if epoch.flow.run is None or loop is not epoch.flow.caller_loop:
            epoch.flow.resume(loop)
        if loop is not self._loop:
            self._loop = loop
            self._shares_loop = epoch.runner.loop_for(epoch.recipe, loop) is running_loop()
        return epoch.poll()

    def _answer(self, batch: Any, asked_at: float) -> Any:
        epoch = self.epoch
        self._returned_at = perf_counter()
        epoch.recorder.waited += self._returned_at - asked_at
        if batch is END:
            self.leave()
        elif self._bar is not None:
            self._bar.update()
        return batch

    def _patience(self, asked_at: float, logged: int) -> tuple[float, int]:
        """How long to wait before looking again; raises if the time is up."""
        epoch, waited = self.epoch, perf_counter() - asked_at
        epoch.recorder.reads_in_flight = epoch.reads_in_flight() or epoch.recorder.reads_in_flight
        if waited >= self._timeout:
            raise TimeoutError(
                f"no batch came within timeout={self._timeout:g} s; "
                f"still waiting for {epoch.awaiting()}"
            )
        overdue_at = OVERDUE * 2**logged
        if waited >= overdue_at:
            # A live stream may be silent for as long as it likes.
            if not (epoch.live and epoch.is_starved()):
                logger.warning(
                    "a batch is %.0f s overdue, waiting for %s", waited, epoch.awaiting()
                )
            return self._patience(asked_at, logged + 1)
        return min(self._timeout, overdue_at) - waited, logged

    def _watch_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        """Find out whether the consumer lets the loop run before it asks again."""
        if not self._watching:
            self._watching = True
            loop.call_soon(setattr, self, "_watching", False)


class BatchIterator:
    """Nothing else refers to this object, so dropping it, as `break` does, ends the work."""

    def __init__(self, way: Pass, loader: Any) -> None:
        self._pass = way
        self._loader = loader
        weakref.finalize(self, way.leave)

    def __len__(self) -> int:
        return len(self._loader)

    def __aiter__(self) -> Self:
        return self

    def __iter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            batch = await self._pass.next_async()
        except BaseException:
            self._pause_if_abandoned()
            del self  # a traceback that the user keeps would otherwise keep the work going
            raise
        if batch is END:
            raise StopAsyncIteration
        return batch

    def __next__(self) -> Any:
        try:
            batch = self._pass.next_blocking()
        except BaseException:
            self._pause_if_abandoned()
            del self
            raise
        if batch is END:
            raise StopIteration
        return batch

    async def aclose(self) -> None:
        """Stop loading, and wait until the work has ended."""
        self._pass.leave()
        await self._pass.closed()

    def _pause_if_abandoned(self) -> None:
        # An error ends a comprehension, yet its frame in the traceback still holds its iterator.
        with contextlib.suppress(ValueError):  # a task may be awaiting this with no frame between
            frame = sys._getframe(2)
            in_comprehension = frame.f_code.co_varnames[:1] == (".0",)
            if in_comprehension and frame.f_locals[".0"] is self and self._pass.begun:
                self._pass.epoch.flow.pause()


class Numbered:
    """Pairs batches with a count. It is no generator, since a cancelled `anext()` would end one."""

    def __init__(self, batches: BatchIterator, start: int) -> None:
        self._batches = batches
        self._numbers = itertools.count(start)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[int, Any]:
        numbers, step = self._numbers, anext(self._batches)
        del self
        batch = await step
        return next(numbers), batch
