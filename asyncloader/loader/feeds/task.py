"""Tickets from an async iterable."""

import asyncio
import contextlib
from collections.abc import Callable
from types import AsyncGeneratorType
from typing import Any

from asyncloader.engine.contexts import Hold
from asyncloader.loader.feeds.cutter import Cutter
from asyncloader.loader.feeds.pulled import PulledFeed
from asyncloader.loader.flow import Flow
from asyncloader.runtime.loop import background_loop, call_soon, on_loop, start_task

_ITEMS_PER_TURN = 512  # of a source that never suspends, before other tasks get the loop


class TaskFeed(PulledFeed):
    """Pulls an async iterable in one task, so that a cancelled `anext()` never disturbs it."""

    def __init__(
        self,
        source: Any,
        open: Callable[[], Any],
        cutter: Cutter,
        seed: int,
        live: bool,
        on_caller_loop: bool,
        contexts: tuple[Any, ...] = (),
    ) -> None:
        super().__init__(source, open, cutter, seed, live)
        self._on_caller_loop = on_caller_loop
        self._contexts = contexts
        self._hold: Hold | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[None] | None = None
        self._wanted: asyncio.Future[None] | None = None
        self._iterator: Any = None
        self._interrupted = False

    def supply(self, flow: Flow) -> None:
        if self._task is None or self._task.done():
            self._cutter.flow = flow
            self._loop = (self._on_caller_loop and flow.caller_loop) or background_loop()
        assert self._loop
        call_soon(self._loop, self._wake, flow)
        self._cutter.catch_up()

    def close(self) -> None:
        self._closed = True
        if self._loop:
            call_soon(self._loop, self._cancel)

    async def closed(self) -> None:
        if self._loop and not self._loop.is_closed():
            await on_loop(self._loop, self._ended())

    async def _ended(self) -> None:
        # Cancelling a live source could lose what it has taken, so its pull is left to wait,
        # unless that is for a queue, whose next item someone else may now be waiting for.
        if self._task and not self._closed and self._waits_on_queue():
            self._interrupted = True
            self._task.cancel()
        if self._task and (self._closed or self._interrupted):
            await asyncio.wait([self._task])
        if self._hold and self._closed:
            await self._hold.aclose()

    def _is_leaving(self, source: Any) -> bool:
        # On a loop that has stopped, its end would never come.
        return super()._is_leaving(source) and (self._loop is None or self._loop.is_running())

    def _waits_on_queue(self) -> bool:
        awaited = getattr(self._iterator, "ag_await", None)
        can_reopen = self._iterator is not self._source and self._cutter.flow.run is None
        return can_reopen and getattr(awaited, "cr_code", None) is asyncio.Queue.get.__code__

    def _wake(self, flow: Flow) -> None:
        if self._closed or not flow.has_room():
            return
        if self._task is None or self._task.done():
            self._interrupted = False
            self._task = start_task(self._pull(flow), "source", self._context)
            self._task.add_done_callback(lambda _: self._wake(flow) if self._interrupted else None)
        elif self._wanted and not self._wanted.done():
            self._wanted.set_result(None)

    def _cancel(self) -> None:
        if self._task and not self._task.cancelling():
            self._task.cancel()
        if self._task and (hold := self._hold):
            self._task.add_done_callback(lambda _: hold.release())

    async def _pull(self, flow: Flow) -> None:
        with self._taking_over() as left:
            try:
                for end in left:
                    await asyncio.wrap_future(end)
                await self._pull_all(flow)
            except BaseException as error:
                assert self._task
                cancelled = isinstance(error, asyncio.CancelledError) and self._task.cancelling()
                if not (cancelled and (self.live or self._closed)):
                    self._fail(flow, error)
                await self._let_go()
                if isinstance(error, KeyboardInterrupt | GeneratorExit):
                    raise
            else:
                flow.finish()

    async def _pull_all(self, flow: Flow) -> None:
        if self._contexts:
            self._hold = self._hold or Hold(self._contexts, asyncio.get_running_loop())
            await asyncio.wrap_future(self._hold.entered)
        push, pulled = self._cutter.push, 0
        while True:
            self._iterator = self._open() if self._iterator is None else self._iterator
            async for item in self._iterator:
                pulled += 1
                full = (push(item) or flow.run is None) and not flow.has_room()
                if full or pulled % _ITEMS_PER_TURN == 0:
                    await self._wait_for_room(flow)
            if not self._cutter.needs_another_pass():
                break
            self._iterator = None
        while self._cutter.push_buffered():
            await self._wait_for_room(flow)
        self._cutter.finish()

    async def _wait_for_room(self, flow: Flow) -> None:
        self._wanted = asyncio.get_running_loop().create_future()
        try:
            await (asyncio.sleep(0) if flow.has_room() else self._wanted)
        finally:
            self._wanted = None

    async def _let_go(self) -> None:
        """Close a generator that was opened here. One that the user handed in is theirs."""
        if isinstance(self._iterator, AsyncGeneratorType) and self._iterator is not self._source:
            iterator, self._iterator = self._iterator, None
            with contextlib.suppress(Exception):
                await iterator.aclose()
