"""One pass over the data, from the consumer's side."""

import asyncio
import functools
import logging
import warnings
import weakref
from collections import deque
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from asyncloader.collate import default_collate, default_convert
from asyncloader.collate.nesting import size_of
from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.consumer import Consumer
from asyncloader.engine.messages import BatchResult, LoadSpec
from asyncloader.engine.runner import LocalRunner, Runner
from asyncloader.loader.devices import Destination
from asyncloader.loader.failures import FailureLog, OnFailure, in_words
from asyncloader.loader.feeds.base import EpochStart, Feed
from asyncloader.loader.position import Mark, Position
from asyncloader.loader.stats import LoaderStats, Recorder, Setting
from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.exit import at_exit
from asyncloader.runtime.fork import after_fork
from asyncloader.runtime.global_generators import seed_if_torch_was_just_seeded, under_claim
from asyncloader.runtime.loop import background_loop, run_blocking, running_loop
from asyncloader.runtime.sample import ReadCounters
from asyncloader.runtime.steps import Where
from asyncloader.samplers.stock import is_stock_sampler

logger = logging.getLogger("asyncloader")

END: Any = object()
_PENDING: Any = object()

OVERDUE = 30.0
"""Seconds after which a batch that has not come is logged."""

_TURN = 0.001  # the longest that ready batches keep the loop from its other tasks
_LOOK_AGAIN = 0.25  # for a user's call that may be stuck

_under_way: "weakref.WeakSet[Epoch]" = weakref.WeakSet()


@dataclass(frozen=True)
class LoaderParts:
    """What every epoch of a loader has in common."""

    spec: LoadSpec
    feed: Feed
    runner: Runner
    destination: Destination
    on_failure: OnFailure | None
    threads_may_serve: bool = False
    """Workers were asked for in a way that says only that loading should be quick."""
    has_own_seed: bool = True
    taken_ahead: int = 0
    """The most batches that a framework has taken, and not trained on, when it saves a state."""

    def for_recipe(self, recipe: Recipe) -> "LoaderParts":
        """With torchvision's code replaced, and none of the user's, threads load ahead."""
        spec, parts = self.spec, self
        if not (recipe.is_replaced() and spec.collate_fn in (default_collate, default_convert)):
            return parts
        if self.threads_may_serve:
            parts = replace(parts, runner=LocalRunner())
        if is_stock_sampler(self.feed.source):
            parts = replace(parts, spec=replace(spec, asked_ahead=True))
        return parts


class Epoch:
    """Waits for a window's results, and counts the position as it delivers them.

    The position, the failures and the statistics belong to the consumer's thread.

    Ctrl-C can come between any two lines. So a delivery is undone unless it reaches the consumer,
    and a window that was interrupted in the middle of a change is opened anew from the position.
    """

    def __init__(self, parts: LoaderParts, position: Position, seed: int, order_seed: int) -> None:
        feed, recipe = parts.feed, parts.spec.recipe()
        is_here = isinstance(parts.runner, LocalRunner)
        self._follows_torch = is_here and not parts.has_own_seed and recipe.stands_in_for_torch()
        parts = parts.for_recipe(recipe)
        is_plain = feed.is_plain(recipe) and not is_async(parts.spec.collate_fn)
        on_device = parts.destination.finishes_images
        spec = replace(
            parts.spec, plain=is_plain, live=feed.may_be_live(), finishes_on_device=on_device
        )
        self.position = position
        self.earlier: deque[Position] = deque(maxlen=parts.taken_ahead)
        """The positions before the latest deliveries."""
        self.over = self.complete = False
        self.iterators = 0
        """How many are going through it: several may share a live stream's."""
        self.log = FailureLog(position, spec, feed.in_lockstep(), parts.on_failure)
        self.recorder = Recorder(Setting.of(spec, recipe, parts.runner.engines))
        self._parts, self._spec, self._recipe = parts, spec, recipe
        self._seeds = feed.sample_seed(seed, position.epoch), order_seed
        self._promised_length = feed.promised_length()
        self._has_async_code = recipe.uses(Where.CALLER_LOOP)
        self._failed_batch: tuple[int, Mark | None] | None = None
        self._left_out: tuple[list[Any], str] | None = None
        """The samples that the latest error costs if loading goes on, and that error in words."""
        self.undo: tuple[dict[str, Any], int] | None = None
        """Takes back the latest delivery, until the iterator clears it as it returns the batch."""
        self._is_changing = self._is_lost = self._was_cancelled = False
        self._shares_loop = self._loop_is_blocked = False
        self._returned_at = self._yielded_at = perf_counter()
        self._overdue_after = OVERDUE
        parts.destination.begin_epoch()
        self._open()

    # Asking.

    async def next_async(self, timeout: float) -> Any:
        """The next batch, or `END`. Cancelling it loses nothing."""
        loop, asked_at = asyncio.get_running_loop(), self._begin_asking()
        if asked_at - self._yielded_at > _TURN:
            await asyncio.sleep(0)
            self._yielded_at = perf_counter()
        consumer = self._consumer
        consumer.own_loop, news = loop, consumer.news.count
        while (batch := self._poll(loop, in_this_thread=False)) is _PENDING:
            is_starved, since = self._is_starved(), perf_counter()
            try:
                await consumer.news.wait(news, self._patience(asked_at, timeout))
            except (asyncio.CancelledError, TimeoutError):
                for news, seconds in consumer.waits_for_running_call():
                    await consumer.news.wait(news, seconds)
                raise
            self._yielded_at, news = perf_counter(), consumer.news.count
            self.recorder.starved += is_starved * (self._yielded_at - since)
        if batch is END:
            await self.settled(only_in_sight=True)
        elif self._shares_loop and not self._loop_is_blocked:
            self._loop_is_blocked = True  # unless the loop runs before the consumer asks again
            loop.call_soon(setattr, self, "_loop_is_blocked", False)
        self._end_asking(asked_at)
        return batch

    def next_blocking(self, timeout: float) -> Any:
        loop, asked_at = background_loop(), self._begin_asking()
        consumer = self._consumer
        consumer.own_loop, news = None, consumer.news.count
        while (batch := self._poll(loop, in_this_thread=not timeout)) is _PENDING:
            if running_loop() is loop:
                raise RuntimeError("code that a loader runs on its loop must use `async for`")
            is_starved, since = self._is_starved(), perf_counter()
            try:
                consumer.news.wait_blocking(news, self._patience(asked_at, timeout))
            except TimeoutError:
                for news, seconds in consumer.waits_for_running_call():
                    consumer.news.wait_blocking(news, seconds)
                raise
            news = consumer.news.count
            self.recorder.starved += is_starved * (perf_counter() - since)
        if batch is END and (consumer.hosts.has_entered() or self._recipe.all_contexts()):
            run_blocking(self.settled(only_in_sight=True))
        self._end_asking(asked_at)
        return batch

    def on_error(self, error: BaseException) -> None:
        """The consumer is getting `error` in the place of a batch."""
        undo, self.undo = self.undo, None
        if undo:
            vars(self.position).update(undo[0])
            self.log.forget_after(undo[1])
        was_kept = error is self._consumer.demand.kept_through
        if undo or (self._is_changing and not was_kept):
            self._is_lost = True
        self._is_changing = False
        self._consumer.stop_waiting()
        for watch in self._consumer.watches:
            watch.abandon_call_on_trial()

    def _begin_asking(self) -> float:
        now, recorder = perf_counter(), self.recorder
        recorder.away += now - self._returned_at
        recorder.blocked += self._loop_is_blocked * (now - self._returned_at)
        self._overdue_after = OVERDUE
        if self._is_lost:
            self._reopen()
        if self._consumer.watches:
            self._consumer.note_return()
        if self._follows_torch and (seed := under_claim(seed_if_torch_was_just_seeded)) is not None:
            self._reseed(seed)
        return now

    def _end_asking(self, asked_at: float) -> None:
        consumer = self._consumer
        if consumer.watches:
            self.recorder.drawing_step = consumer.end_trials()
        if consumer.news.waiters:  # other tasks are asking too
            consumer.news.set()
        self._returned_at = perf_counter()
        self.recorder.waited += self._returned_at - asked_at

    def _poll(self, loop: asyncio.AbstractEventLoop, in_this_thread: bool) -> Any:
        """The next batch, `_PENDING` or `END`. It never suspends."""
        window, consumer = self._window, self._consumer
        if self.over or not self.iterators:
            return END
        self._is_changing = True
        if window.is_paused or loop is not consumer.loop:
            self._resume(loop)
        if self._failed_batch:
            # A state saved after an error retries its batch; carrying on leaves the batch behind.
            self.position.deliver(*self._failed_batch)
            self._failed_batch = None
        if left_out := self._left_out:
            self._left_out = None
            self.log.list_left_out(*left_out)
        batch, gate, demand = _PENDING, consumer.gate, consumer.demand
        while batch is _PENDING:
            window.refill(is_asked=True)
            if demand.is_used and demand.has_work() and not consumer.run_plain_code(in_this_thread):
                break
            if (result := window.peek()) is None and not window.is_exhausted():
                if demand.has_work():
                    continue
                consumer.wait_for_steps()
                break
            if (gate.is_open or consumer.watches) and not consumer.may_leave():
                break
            batch = self._finish() if result is None else self._deliver(result)
        self._is_changing = False
        return batch

    def _deliver(self, result: BatchResult) -> Any:
        window, position, destination = self._window, self.position, self._parts.destination
        if result.failures and self._spec.on_error == "raise":  # the rest of its batch is kept
            (_, failure), *result.failures = result.failures
            self._left_out = [failure.index], in_words(failure.error)
            self._raise(failure.error)
        self.undo = vars(position).copy(), len(self.log.failures)
        request, mark = window.take(result)
        if self._consumer.demand.is_used:
            self._consumer.demand.discard(request.number)
        self.recorder.record(result)
        while window.upstream_results:
            self.recorder.record(window.upstream_results.popleft())
        if (error := self.log.admit(request, result)) is not None:
            self._failed_batch = request.number, mark
            self._left_out = self.log.keys_not_listed(request, result), in_words(error)
            self._raise(error)
        if destination.start_copy and result.count:
            self._start_copy(result)
        batch = destination.hand_over(result.batch) if result.count else _PENDING
        if self.earlier.maxlen and result.count:
            self.earlier.append(position.copy())
        position.deliver(request.number, mark)
        window.refill()
        if destination.start_copy and (following := window.peek()) and following.count:
            self._start_copy(following)
        self.recorder.samples += result.count
        self.recorder.batches += result.count > 0
        if self._promised_length is not None and request.positions[-1] >= self._promised_length:
            length, self._promised_length = self._promised_length, None
            warnings.warn(f"the stream yields more than its len(), {length}", stacklevel=2)
        if batch is _PENDING:
            self.undo = None
        return batch

    def _start_copy(self, result: BatchResult) -> None:
        assert self._parts.destination.start_copy
        if not result.size:
            result.size = max(1, size_of(result.batch))
            result.batch = self._parts.destination.start_copy(result.batch)

    def _finish(self) -> Any:
        error = self._window.feed_error
        self.complete = error is None
        self._parts.feed.on_complete()
        self.close()
        if (error := error or self.log.at_end()) is not None:
            self._raise(error)
        return END

    def _raise(self, error: BaseException) -> None:
        """Raise an error that leaves the epoch whole."""
        self.pause()
        self.undo, self._is_changing = None, False
        raise error

    def _patience(self, asked_at: float, timeout: float) -> float:
        """How long to wait before looking again; raises if the time is up."""
        waited, recorder = perf_counter() - asked_at, self.recorder
        recorder.reads_in_flight = self._reads_in_flight() or recorder.reads_in_flight
        if timeout and waited >= timeout:
            raise TimeoutError(
                f"no batch came within timeout={timeout:g} s; "
                f"still waiting for {self._window.awaiting()}"
            )
        while waited >= self._overdue_after:
            self._overdue_after *= 2
            if not (self._spec.live and self._is_starved()):  # which may be silent for long
                awaited = self._window.awaiting()
                logger.warning("a batch is %.0f s overdue, waiting for %s", waited, awaited)
        left = min(timeout or self._overdue_after, self._overdue_after) - waited
        return min(left, _LOOK_AGAIN) if self._consumer.may_be_held_up() else left

    def _is_starved(self) -> bool:
        """Whether there is nothing to load, because the sampler or stream has not given more."""
        return not len(self._window.innermost())

    def _reads_in_flight(self) -> int:
        return self._window.innermost().reads_in_flight()

    # The window's life.

    def _open(self) -> None:
        parts, consumer = self._parts, Consumer(functools.partial(_on_cancelled, weakref.ref(self)))
        consumer.allocator = parts.destination.allocator
        start = EpochStart(
            self.position,
            *self._seeds,
            self._spec,
            self._recipe,
            parts.runner,
            consumer,
            parts.destination.prepare,
        )
        self._window, self._consumer = parts.feed.open(start), consumer
        consumer.demand.due_batch = functools.partial(getattr, self._window, "oldest")
        _under_way.add(self)

    def _reopen(self) -> None:
        self.close()
        if reason := self._parts.feed.why_not_resumable():
            raise RuntimeError(
                "this iteration was interrupted, by Ctrl-C or a fork, and cannot go on without "
                f"losing samples: {reason}"
            )
        self._open()
        self._is_lost = self._was_cancelled = self.over = self.complete = False

    def _reseed(self, seed: int) -> None:
        """torchvision's own steps would draw from the generator as the script has now left it."""
        if seed != self._window.seed and not self.over:
            self._is_changing = True
            self.pause()
            self._seeds = seed, self._seeds[1]
            self._window.reseed(seed)
            self._is_changing = False

    def _resume(self, loop: asyncio.AbstractEventLoop) -> None:
        consumer = self._consumer
        was_cancelled, self._was_cancelled = self._was_cancelled, False
        if was_cancelled and loop is consumer.loop:
            self._raise(RuntimeError("the loader's tasks were cancelled from outside"))
        self.pause()
        consumer.loop, consumer.gate.is_abandoned = loop, False
        consumer.hosts.keep(True)
        on_this_loop = self._parts.runner.users_loop(loop) is running_loop()
        self._shares_loop = on_this_loop and self._has_async_code
        self._window.resume()

    def _on_cancelled(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._window.is_paused and loop in (self._consumer.loop, background_loop()):
            self._was_cancelled = True
            self.pause()

    def pause(self) -> None:
        """Stop all work, and keep what has been loaded. Safe in a finaliser."""
        if not self._window.is_paused:
            self._window.pause()
            self._consumer.abandon()

    def leave(self) -> None:
        """The consumer has gone. A live stream's epoch waits for the next one."""
        self.iterators -= 1
        if self.iterators:
            return
        if self.continues():
            self.pause()
        else:
            self.close()

    def continues(self) -> bool:
        """Whether a new iteration goes on with this epoch, as it must for a live stream."""
        return not self.over and self in _under_way and self._window.producer.is_live()

    def close(self) -> None:
        self.over = True
        self._close_window()

    async def settled(self, only_in_sight: bool = False) -> None:
        """After a pause or a close, wait until the work has ended."""
        await self._window.settled()
        await self._consumer.hosts.settled(only_in_sight)

    def _close_window(self) -> None:
        if self in _under_way:  # after a fork, the window's threads and locks are the parent's
            self._window.close()
            self._consumer.abandon()
            self._consumer.hosts.close()

    def stats(self) -> LoaderStats:
        source = self._window.innermost().producer.counters or ReadCounters()
        return self.recorder.snapshot(len(self.log.failures), self._reads_in_flight(), source)


def _on_cancelled(epoch: "weakref.ref[Epoch]", loop: asyncio.AbstractEventLoop) -> None:
    if alive := epoch():
        alive._on_cancelled(loop)


def _close_all() -> None:
    for epoch in list(_under_way):
        epoch.close()


def _lose_all() -> None:
    for epoch in _under_way:
        epoch._is_lost = not epoch.over
    _under_way.clear()


at_exit(_close_all)
after_fork(_lose_all)
