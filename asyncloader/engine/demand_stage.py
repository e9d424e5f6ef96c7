"""Plain code that runs only inside the consumer's own call, as it would under torch."""

import contextvars
import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any, NamedTuple

from asyncloader.engine.route import Stage, Work, run_plain_steps
from asyncloader.runtime.global_generators import Claim
from asyncloader.runtime.own_thread import OwnThread, own_thread
from asyncloader.runtime.sample import SampleContext, current_sample

_PATIENCE = 1.0  # for a sampler that blocks, before the batches that are ready go out regardless


class FeedCall(NamedTuple):
    """A call that takes items from a plain sampler or stream."""

    function: Callable[[bool], None]
    """Is told whether it runs in the consumer's thread."""
    owner: Any
    needs_own_thread: bool


class DemandQueue:
    """Holds the feed's next call, and the steps of the batch that is due, until the consumer asks.

    Only the consumer starts the work: in its own thread if it may block, else on the thread of
    the work's owner while it waits. Other threads only add to the queues.
    """

    def __init__(self, wake_consumer: Callable[[], None]) -> None:
        self.due_batch: Callable[[], int] = lambda: -1
        self.feed_call: FeedCall | None = None
        self.is_used = self.is_running = self.is_wanted = False
        self.kept_through: BaseException | None = None
        """A KeyboardInterrupt that came during a step, whose work is still queued."""
        self._wake_consumer = wake_consumer
        self._steps: dict[int, deque[Work]] = defaultdict(deque)
        self._threads: dict[int, OwnThread] = {}
        self._in_feed_since: float | None = None

    @property
    def is_calling_feed(self) -> bool:
        return self._in_feed_since is not None

    def has_work(self) -> bool:
        if self.is_running:
            since = self._in_feed_since
            return since is None or perf_counter() - since < _PATIENCE
        return bool(self.feed_call or self._steps.get(self.due_batch()))

    def start(self, in_this_thread: bool) -> None:
        if self.is_running:
            self.is_wanted = True
        elif in_this_thread and not (self.feed_call and self.feed_call.needs_own_thread):
            self._run(None)
        else:
            owner = (
                self.feed_call.owner if self.feed_call else _owner(self._steps[self.due_batch()][0])
            )
            self.is_running = self.is_wanted = True
            self._move_to(self._thread_of(owner))

    def discard(self, number: int) -> None:
        self._steps.pop(number, None)

    def _move_to(self, thread: OwnThread) -> None:
        context = contextvars.copy_context()
        thread.submit(lambda: context.run(self._run, thread))

    def _run(self, thread: OwnThread | None) -> None:
        self.is_running, self.is_wanted = True, self.is_wanted or thread is None
        context, following = SampleContext(), None
        token = current_sample.set(context)
        try:
            if call := self.feed_call:
                self.feed_call, self._in_feed_since = None, perf_counter()
                _claiming(call.function, self, thread is None)
                self._in_feed_since = None
            steps, stage = self._steps.get(self.due_batch()), None
            is_contested = bool(Claim.claimants)
            while steps and self.is_wanted:
                if thread and stage is not (stage := steps[0][2].stage):
                    following = self._thread_of(_owner(steps[0]))
                    if following.pool is not thread.pool:
                        break
                    following = None
                if is_contested:
                    _claiming(functools.partial(run_plain_steps, context), self, steps.popleft())
                else:
                    run_plain_steps(context, steps.popleft())
        finally:
            current_sample.reset(token)
            self.is_running = following is not None
        if following:
            self._move_to(following)
        elif thread:
            self._wake_consumer()

    def _thread_of(self, owner: Any) -> OwnThread:
        """Owners that have no thread yet get the same one, which saves a hand-over."""
        if id(owner) not in self._threads:
            beside = next(iter(self._threads.values()), None)
            self._threads[id(owner)] = own_thread(owner, beside=beside)
        return self._threads[id(owner)]


class DemandStage(Stage):
    """One owner's steps in a `DemandQueue`."""

    def __init__(self, queue: DemandQueue, owner: Any) -> None:
        self.owner = owner
        self._queue, queue.is_used = queue, True

    def add(self, works: Iterable[Work]) -> None:
        if works := list(works):
            self._queue._steps[works[0][0].request.number].extend(works)
            if not self._queue.is_running:
                self._queue._wake_consumer()

    def hand_over(self, work: Work) -> None:
        self.add([work])

    def put_back(self, work: Work, reason: BaseException) -> None:
        self._queue._steps[work[0].request.number].appendleft(work)
        self._queue.kept_through = reason
        raise reason


def _owner(work: Work) -> Any:
    stage = work[2].stage
    assert isinstance(stage, DemandStage)
    return stage.owner


def _claiming(function: Callable[[Any], None], owner: object, argument: Any) -> None:
    """Plain code draws the consumer's own numbers, so no seeded call may run beside it."""
    if not Claim.claimants:
        return function(argument)
    claim = Claim(owner)
    claim.acquire()
    try:
        return function(argument)
    finally:
        claim.release()
