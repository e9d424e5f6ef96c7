"""One pass over the data, from the consumer's side."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

from asyncloader.collate import default_collate
from asyncloader.datasets.recipe import DEFAULT_WIDTH, Recipe
from asyncloader.datasets.streams.plan import StreamPlan
from asyncloader.engine.errors import add_note
from asyncloader.engine.local import LocalRunner
from asyncloader.engine.messages import BatchRequest, BatchResult, LoadSpec
from asyncloader.engine.runner import Emit, Runner
from asyncloader.loader.devices import Destination
from asyncloader.loader.failures import FailureLog
from asyncloader.loader.feeds.regrouped import RegroupedFeed
from asyncloader.loader.flow import Flow, Mark
from asyncloader.loader.position import Position
from asyncloader.loader.schedules import Schedule, StreamSchedule
from asyncloader.loader.stats import LoaderStats, Recorder, Setting
from asyncloader.loader.window import Window
from asyncloader.runtime.sample import ReadCounters
from asyncloader.runtime.threads import blocking_pool

PENDING: Any = object()
END: Any = object()


@dataclasses.dataclass(frozen=True)
class Setup:
    """What every epoch of a loader has in common."""

    job: LoadSpec
    schedule: Schedule
    runner: Runner
    destination: Destination
    prefetch_factor: int | None


class Epoch:
    """Delivers a flow's results, and counts the position as it does."""

    def __init__(self, setup: Setup, position: Position, seed: int, order_seed: int) -> None:
        job, schedule = setup.job, setup.schedule
        self.position = position
        self.live = schedule.live
        self.over = self.complete = False
        self.recipe = recipe = job.recipe()
        self.runner = setup.runner
        self.has_contexts = bool(recipe.contexts or schedule.contexts())
        self.log = FailureLog(position, job.on_error, schedule.in_lockstep())
        setting = Setting(
            setup.runner.engines,
            job.concurrency,
            recipe.on_caller_loop,
            bool(recipe.lane),
            job.collate_fn is default_collate,
            job.is_stream and job.dataset.ready is None,
        )
        self.recorder = Recorder(setting)
        setup.destination.begin_epoch()
        self._start_copy, self._hand_over = (
            setup.destination.start_copy,
            setup.destination.hand_over,
        )
        self._raised: tuple[int, Mark | None] | None = None
        self._promised_length = _promised_length(schedule)
        self._regrouped = isinstance(schedule, StreamSchedule) and schedule.plan.filters
        seed = schedule.sample_seed(seed, position.epoch)
        if self._regrouped:
            self.flow = self._regrouped_flow(setup, seed, order_seed)
        else:
            feed = schedule.feed(position, seed, order_seed)
            window, stage = _window(setup, recipe), _stage(setup.destination)
            self.flow = Flow(feed, job, recipe, setup.runner, window, job.in_order, stage)

    def poll(self) -> Any:
        """The next batch, `PENDING` or `END`. It never waits, so cancelling cannot lose a batch."""
        flow = self.flow
        if self._raised:
            # A state saved after an error retries its batch; carrying on leaves the batch behind.
            self.position.deliver(*self._raised)
            self._raised = None
        while taken := flow.take():
            ticket, mark, result = taken
            if self._regrouped:
                self.recorder.record(result)
            error = result.error if self._regrouped else self._admit(ticket, result)
            if error is not None:
                self._raised = None if flow.holds(ticket.number) else (ticket.number, mark)
                flow.pause()
                raise error
            batch = self._start_copy(result.batch) if self._start_copy else result.batch
            batch = self._hand_over(batch)
            flow.top_up()
            self.position.deliver(ticket.number, mark)
            if result.count:
                self.recorder.samples += result.count
                self.recorder.batches += 1
                return batch
        if not flow.exhausted():
            return PENDING
        self.over, self.complete = True, flow.feed_error is None
        flow.close()
        if (error := flow.feed_error or self.log.at_end()) is not None:
            raise error
        return END

    def leave(self) -> None:
        """The consumer has gone. A live stream's epoch waits for the next one."""
        if self.live and not self.over:
            self.flow.pause()
        else:
            self.close()

    def close(self) -> None:
        self.over = True
        self.flow.close()

    def awaiting(self) -> str:
        ticket = self.flow.awaiting() or self._loading.awaiting()
        return ticket or "the sampler's or stream's next item"

    def is_starved(self) -> bool:
        """Whether there is nothing to load, because the sampler or stream has not given more."""
        return self._loading.is_empty()

    def stats(self) -> LoaderStats:
        source = self._loading.feed.counters or ReadCounters()
        return self.recorder.snapshot(len(self.log.failures), self.reads_in_flight(), source)

    def reads_in_flight(self) -> int:
        run = self._loading.run
        return run.reads_in_flight() if run else 0

    @property
    def _loading(self) -> Flow:
        return self.flow.feed.inner if isinstance(self.flow.feed, RegroupedFeed) else self.flow

    def _admit(self, ticket: BatchRequest, result: BatchResult) -> BaseException | None:
        self.recorder.record(result)
        if self._promised_length is not None and ticket.positions[-1] >= self._promised_length:
            length, self._promised_length = self._promised_length, None
            warnings.warn(f"the stream yields more than its len(), {length}", stacklevel=2)
        return self.log.admit(ticket, result)

    def _regrouped_flow(self, setup: Setup, seed: int, order_seed: int) -> Flow:
        loading = dataclasses.replace(setup.job, collate_fn=None, batched=True)
        raw = Position(self.position.epoch, mark=self.position.mark)
        feed = setup.schedule.feed(raw, seed, order_seed)
        self.position.mark = raw.mark
        inner = Flow(feed, loading, self.recipe, setup.runner, _window(setup, self.recipe), True)
        regrouped = RegroupedFeed(
            inner, setup.schedule.batching, self.position.next, seed, self._admit
        )
        collating = dataclasses.replace(setup.job, dataset=StreamPlan((), is_async=False))
        window, stage = Window(setup.prefetch_factor or 2, 1, 1), _stage(setup.destination)
        return Flow(regrouped, collating, collating.recipe(), LocalRunner(), window, True, stage)


def _stage(destination: Destination) -> Callable[[BatchResult, Emit], None] | None:
    if (prepare := destination.prepare) is None:
        return None

    def work(result: BatchResult, emit: Emit) -> None:
        try:
            result.batch = prepare(result.batch)
        except Exception as error:
            result.error = add_note(error, "while pinning a batch")
        emit(result)

    return lambda result, emit: blocking_pool.submit(lambda: work(result, emit))


def _window(setup: Setup, recipe: Recipe) -> Window:
    reads = setup.job.concurrency or (DEFAULT_WIDTH if recipe.on_caller_loop else 1)
    return Window(setup.prefetch_factor, reads, setup.runner.engines)


def _promised_length(schedule: Schedule) -> int | None:
    with contextlib.suppress(TypeError, NotImplementedError):
        if isinstance(schedule, StreamSchedule) and not schedule.live:
            return len(schedule.stream)
    return None
