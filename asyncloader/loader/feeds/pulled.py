"""Tickets from an iterable that has to be pulled: a user's sampler, or a stream."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from types import AsyncGeneratorType
from typing import Any

from asyncloader.loader.engine.contexts import Hold, unstoppable_future
from asyncloader.loader.engine.notes import add_note
from asyncloader.loader.feeds.cutter import Cutter
from asyncloader.loader.flow import Feed, Flow
from asyncloader.runtime.background import background_loop, call_soon, on_loop
from asyncloader.runtime.sample import Cursor, Scope, current_cursor
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.threads import raisable

_ITEMS_PER_TURN = 512  # of a source that never suspends, before other tasks get the loop
_pulling: dict["_PulledFeed", "Future[None]"] = {}
_tasks: set["asyncio.Task[None]"] = set()


class _PulledFeed(Feed):
    def __init__(
        self, source: Any, open: Callable[[], Any], cutter: Cutter, seed: int, live: bool
    ) -> None:
        self._source = source
        self._open = open
        self._cutter = cutter
        self.live = live
        self._closed = False
        self._context = contextvars.copy_context()
        # This gives the source's own code a seeded get_rng().
        self._context.run(current_cursor.set, Cursor(Scope(derive_seed("source", seed), [0])))

    @contextlib.contextmanager
    def _taking_over(self) -> Iterator[list["Future[None]"]]:
        """Gives the ends of left iterations over the same source, which must be waited for.

        Their last step or their clean-up could otherwise take from, or close, what this one opens.
        """
        left = [end for feed, end in _pulling.copy().items() if feed._is_leaving(self._source)]
        _pulling[self] = unstoppable_future()
        try:
            yield left
        finally:
            _pulling.pop(self).set_result(None)

    def _is_leaving(self, source: Any) -> bool:
        loop = getattr(self, "_loop", None)
        return self._closed and self._source is source and (loop is None or loop.is_running())

    def _fail(self, flow: Flow, error: BaseException) -> None:
        if self.live:  # these items cannot be had again
            while self._cutter.push_buffered():
                pass
            self._cutter.flush()
        flow.finish(add_note(raisable(error), "while drawing from the sampler or stream"))


class ThreadFeed(_PulledFeed):
    """Pulls a plain iterable on a thread of its own, since any step of it may block for ever."""

    _wanted: threading.Event | None = None

    def supply(self, flow: Flow) -> None:
        if self._wanted is None:
            self._cutter.flow, self._wanted = flow, threading.Event()
            args = self._run, flow, self._wanted
            name = "asyncloader-source"
            threading.Thread(target=self._context.run, args=args, name=name, daemon=True).start()
        elif not self._wanted.is_set():
            self._wanted.set()
        self._cutter.catch_up()

    def close(self) -> None:
        self._closed = True
        if self._wanted:  # through the loop, as a finaliser must not take the event's lock
            call_soon(background_loop(), self._wanted.set)

    def _run(self, flow: Flow, wanted: threading.Event) -> None:
        with self._taking_over() as left:
            for end in left:
                end.result()
            if not self._closed:
                self._pull(flow, wanted)

    def _pull(self, flow: Flow, wanted: threading.Event) -> None:
        def wait_for_room() -> bool:
            while not (flow.has_room() or self._closed):
                wanted.wait()
                wanted.clear()
            return not self._closed

        try:
            push = self._cutter.push
            another_pass = True
            while another_pass:
                for item in self._open():
                    if (push(item) or flow.run is None) and not wait_for_room():
                        return
                another_pass = self._cutter.needs_another_pass()
            while self._cutter.push_buffered():
                if not wait_for_room():
                    return
            self._cutter.finish()
        except BaseException as error:
            self._fail(flow, error)
        else:
            flow.finish()


class TaskFeed(_PulledFeed):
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

    def _waits_on_queue(self) -> bool:
        awaited = getattr(self._iterator, "ag_await", None)
        can_reopen = self._iterator is not self._source and self._cutter.flow.run is None
        return can_reopen and getattr(awaited, "cr_code", None) is asyncio.Queue.get.__code__

    def _wake(self, flow: Flow) -> None:
        if self._closed or not flow.has_room():
            return
        if self._task is None or self._task.done():
            self._interrupted = False
            self._task = asyncio.get_running_loop().create_task(
                self._pull(flow), name="asyncloader.source", context=self._context
            )
            _tasks.add(self._task)
            self._task.add_done_callback(_tasks.discard)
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
