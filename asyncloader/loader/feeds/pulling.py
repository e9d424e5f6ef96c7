"""Pulling the items of a user's sampler or of a stream: in a task, on a thread, or on demand."""

import asyncio
import contextlib
import contextvars
import enum
import types
from abc import abstractmethod
from collections.abc import Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from typing import Any

from asyncloader.datasets.streams.liveness import ITEMS_COMPARED, RestartCheck
from asyncloader.engine.demand_stage import FeedCall
from asyncloader.engine.route import is_ctrl_c
from asyncloader.loader.feeds.base import EpochStart
from asyncloader.loader.feeds.batching import StreamBatcher
from asyncloader.loader.window import Producer, Window
from asyncloader.runtime import global_generators
from asyncloader.runtime.fork import after_fork
from asyncloader.runtime.loop import background_loop, call_soon, on_loop, unstoppable_future
from asyncloader.runtime.notes import add_note
from asyncloader.runtime.own_thread import OwnThread, own_thread
from asyncloader.runtime.sample import BatchContext, SampleContext, current_sample
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.tasks import HostedTask, TaskHost
from asyncloader.runtime.threads import raisable
from asyncloader.samplers.base import order_key

_ITEMS_PER_TURN = 512  # of a source that never suspends, before other tasks get the loop
_LONG_WINDOW = 16


class Pull(Producer):
    """Pushes a source's items into a batcher for as long as the window has room."""

    _window: Window

    def __init__(self, source: Any, batcher: StreamBatcher, start: EpochStart) -> None:
        self.source_is_live: Callable[[], bool] = lambda: False
        self._source = source
        self._batcher = batcher
        self._consumer = start.consumer
        self._may_be_live = start.spec.live
        self._closed = False
        # This gives the source's own code a seeded get_rng(), the same on every rank.
        seed = derive_seed("source", order_key(start.order_seed, start.position.epoch))
        batch = BatchContext(seed, [0])
        self.counters = batch.counters
        self._context = contextvars.copy_context()
        self._context.run(current_sample.set, SampleContext(batch))

    def supply(self, window: Window) -> None:
        self._window = self._batcher.window = window
        self._batcher.catch_up()

    def is_live(self) -> bool:
        return self.source_is_live()

    def is_mid_batch(self) -> bool:
        """For a window on demand: whether a batch has been asked for, and not delivered."""
        return hasattr(self, "_window") and self._window.capacity > 0

    def close(self) -> None:
        self._closed = True

    async def _pull(self) -> None:
        await self._push_all()
        while self._batcher.needs_another_pass():
            await self._push_all()
        while self._batcher.push_buffered():
            await self._wait_for_room()
        self._batcher.finish()
        self._window.finish()

    @abstractmethod
    async def _push_all(self) -> None:
        """Go through the source once, waiting for room whenever the window is full."""

    @abstractmethod
    async def _wait_for_room(self) -> None: ...

    def _fail(self, error: BaseException) -> None:
        if self._may_be_live:  # these items cannot be had again
            while self._batcher.push_buffered():
                pass
            self._batcher.flush()
        self._window.finish(add_note(raisable(error), "while drawing from the sampler or stream"))


class Timing(enum.Enum):
    """When a plain iterable is pulled."""

    INLINE = enum.auto()
    """Whenever there is room, by whoever sees it: for a short list."""
    IN_CALL = enum.auto()
    """Only inside the consumer's call, since it may share state with the training step."""
    AHEAD = enum.auto()
    """On a thread of its own, where it may block for ever."""
    AHEAD_UNLESS_IT_DRAWS = enum.auto()
    """On a thread of its own, but in the consumer's call if it draws from a global generator."""


class PlainPull(Pull):
    """Runs the pulling coroutine without a loop: it suspends only to wait for room."""

    def __init__(
        self,
        source: Any,
        batcher: StreamBatcher,
        start: EpochStart,
        timing: Timing,
        open: Callable[[], Iterable[Any]] | None = None,
    ) -> None:
        super().__init__(source, batcher, start)
        self._open = open or (lambda: source)
        self._is_on_trial = timing is Timing.AHEAD_UNLESS_IT_DRAWS
        self._timing = Timing.IN_CALL if self._is_on_trial else timing
        self.fills_late = self._timing is Timing.IN_CALL
        self._consumer.demand.is_used |= self.fills_late
        self._thread: OwnThread | None = None
        if timing is Timing.AHEAD or self._is_on_trial:
            self._thread = own_thread(source, private=True)
        self._call = FeedCall(self._pull_in_call, source, needs_own_thread=self._thread is not None)
        self._pulling: Coroutine[Any, Any, None] | None = None
        self._is_queued = self._is_pulling = False

    def supply(self, window: Window) -> None:
        super().supply(window)
        if self._timing is Timing.INLINE:
            self._advance()
        elif self._timing is Timing.IN_CALL:
            if not self._batcher.has_room():
                return
            # A long window is refilled in fewer and larger pulls, each of which may cost a trip.
            is_long = window.capacity >= _LONG_WINDOW
            if not (self._is_pulling or (is_long and len(window) > window.capacity * 3 // 4)):
                self._consumer.demand.feed_call = self._call
        elif self._thread and not self._is_queued:
            self._is_queued = True
            self._thread.submit(self._advance)

    def close(self) -> None:
        """The source cleans up on the thread that it ran on, before a later pass opens it there."""
        super().close()
        if self._pulling and self._thread:
            self._thread.submit(self._let_go)
        elif not self._is_pulling:
            self._let_go()

    def _pull_in_call(self, in_consumers_thread: bool) -> None:
        self._thread = None if in_consumers_thread else own_thread(self._source)
        if not self._is_on_trial:
            return self._advance()
        before = global_generators.save()
        self._advance()
        self._is_on_trial = False
        if before.equals(global_generators.save()):
            self._timing, self.fills_late = Timing.AHEAD, False
        return self._window.refill()

    def _advance(self) -> None:
        self._is_queued = False
        if self._closed or self._is_pulling or not self._batcher.has_room():
            return
        self._pulling, self._is_pulling = self._pulling or self._pull(), True
        try:
            self._context.run(self._pulling.send, None)
        except StopIteration:
            pass
        except BaseException as error:
            if is_ctrl_c(error):
                if self._may_be_live and not isinstance(self._source, types.GeneratorType):
                    # What it has given is kept, and the source is opened again for the rest.
                    self._pulling, self._consumer.demand.kept_through = None, error
                raise
            self._fail(error)
        finally:
            self._is_pulling = False

    def _let_go(self) -> None:
        if self._pulling:
            with contextlib.suppress(Exception):
                self._pulling.close()

    async def _push_all(self) -> None:
        for _ in self._batcher.push_all(self._open()):
            if self._is_on_trial or not self._batcher.has_room():
                await _suspend()

    async def _wait_for_room(self) -> None:
        if not self._batcher.has_room():
            await _suspend()


@types.coroutine
def _suspend() -> Generator[None, None, None]:
    yield


_async_pulls: dict["AsyncPull", "Future[None]"] = {}
after_fork(_async_pulls.clear)


class AsyncPull(Pull):
    """Pulls in one task, so that a cancelled `anext()` never disturbs the source."""

    def __init__(
        self,
        source: Any,
        batcher: StreamBatcher,
        start: EpochStart,
        open: Callable[[TaskHost], Any],
        on_caller_loop: bool,
        contexts: tuple[Any, ...] = (),
        begin_check: Callable[[], RestartCheck | None] | None = None,
    ) -> None:
        super().__init__(source, batcher, start)
        self._open, self._begin_check = open, begin_check
        self._on_caller_loop = on_caller_loop
        self._contexts = contexts
        self._host: TaskHost | None = None
        self._task: HostedTask | None = None
        self._room: asyncio.Future[None] | None = None
        self._iterator: Any = None
        self._was_waiting_on_queue = False

    def supply(self, window: Window) -> None:
        super().supply(window)
        if self._host is None or (self._task and self._task.done):
            loop = self._consumer.loop if self._on_caller_loop else background_loop()
            self._host = self._consumer.hosts.on(loop)
        call_soon(self._host.loop, self._wake, self._host)

    async def release(self) -> None:
        # Cancelling a live source could lose what it has taken, so its pull is left to wait,
        # unless that is for a queue, whose next item someone else may now be waiting for.
        if self._host and not self._closed and self._host.loop.is_running():
            await on_loop(self._host.loop, self._stop_waiting_on_queue())

    async def _stop_waiting_on_queue(self) -> None:
        can_reopen = self._iterator is not self._source and self._window.is_paused
        if self._task and can_reopen and self._waits_on_queue():
            self._was_waiting_on_queue = True
            self._task.cancel()

    def _waits_on_queue(self) -> bool:
        awaited = getattr(getattr(self._iterator, "ag_await", None), "cr_code", None)
        return awaited is asyncio.Queue.get.__code__

    def _wake(self, host: TaskHost) -> None:
        if self._closed or not self._batcher.has_room():
            return
        if self._task is None or self._task.done:
            self._was_waiting_on_queue = False
            self._task = host.start(self._run, "source", self._context)
        elif self._room and not self._room.done():
            self._room.set_result(None)

    async def _run(self) -> None:
        # A left iteration's last step or clean-up could take from, or close, what this one opens.
        left = [end for pull, end in _async_pulls.copy().items() if pull._is_leaving(self._source)]
        _async_pulls[self] = unstoppable_future()
        assert self._host
        try:
            for end in left:
                await asyncio.wrap_future(end)
            if self._contexts:
                await asyncio.wrap_future(self._host.enter(self._contexts))
            await self._pull()
        except BaseException as error:
            task = asyncio.current_task(self._host.loop)
            cancelled = isinstance(error, asyncio.CancelledError) and task and task.cancelling()
            if not (
                cancelled and (self._may_be_live or self._closed or self._was_waiting_on_queue)
            ):
                self._fail(error)
            await self._let_go()
            if isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise
            call_soon(self._host.loop, self._wake, self._host)  # if the consumer is back already
        finally:
            _async_pulls.pop(self).set_result(None)

    def _is_leaving(self, source: Any) -> bool:
        # On a loop that has stopped, its end would never come.
        is_running = self._host is not None and self._host.loop.is_running()
        return self._closed and self._source is source and is_running

    async def _push_all(self) -> None:
        assert self._host
        window, push, pulled = self._window, self._batcher.push, 0
        check = self._begin_check() if self._begin_check else None
        self._iterator = self._open(self._host) if self._iterator is None else self._iterator
        async for item in self._iterator:
            pulled += 1
            if pulled <= ITEMS_COMPARED and check:
                check.see(item)
            is_full = (push(item) or window.is_paused) and not self._batcher.has_room()
            if is_full or pulled % _ITEMS_PER_TURN == 0:
                await self._wait_for_room()
        self._iterator = None
        if check:
            check.end_pass()

    async def _wait_for_room(self) -> None:
        self._room = asyncio.get_running_loop().create_future()
        try:
            await (asyncio.sleep(0) if self._batcher.has_room() else self._room)
        finally:
            self._room = None

    async def _let_go(self) -> None:
        """Close a generator that was opened here. One that the user handed in is theirs."""
        iterator = self._iterator
        if isinstance(iterator, types.AsyncGeneratorType) and iterator is not self._source:
            self._iterator = None
            with contextlib.suppress(Exception):
                await iterator.aclose()
