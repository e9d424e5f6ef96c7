"""A sample's way through its steps, and the queues that it waits in between two places."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from time import perf_counter
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncloader.collate.nesting import size_of
from asyncloader.engine.batch import PendingBatch
from asyncloader.runtime.sample import WHOLE_BATCH, SampleContext, current_sample
from asyncloader.runtime.steps import DROPPED, Step

if TYPE_CHECKING:
    from asyncloader.engine.together import Together

_MOST_WAITING_BYTES = 256 << 20
_LONGEST_STALL = 2.0
_WORTH_COUNTING = 16 << 10


class Callbacks(NamedTuple):
    """What happens at the end of a route. The first two also take a slot."""

    on_done: Callable[[PendingBatch, int, Any], None]
    on_error: Callable[[PendingBatch, int, BaseException], None]
    on_full: Callable[[PendingBatch], None] | None = None
    """Given if `on_done` only fills the slot, and calls this after the last. The stages then do
    that themselves, as the call would add a tenth to a trivial dataset's time."""


class Node:
    """A step in one engine, linked to the step after it."""

    __slots__ = (
        "call",
        "merge",
        "next",
        "on_coroutine",
        "on_done",
        "on_error",
        "on_full",
        "stage",
        "together",
    )

    on_coroutine: Callable[["Work", Any], None]
    """Takes work whose call returned a coroutine, and the coroutine."""

    def __init__(self, step: Step, following: "Node | None", callbacks: Callbacks) -> None:
        self.call = step.call if step.part else step.function
        self.merge = step.merge if step.part or step.filters else None
        self.next = following
        self.stage: Stage | None = None
        """None if it runs wherever the step before it did."""
        self.together: Together | None = None
        self.on_done, self.on_error, on_full = callbacks
        self.on_full = None if following else on_full

    def pass_on(self, batch: PendingBatch, slot: int, value: Any) -> None:
        """This step is done, and `value` goes to the next place."""
        if (following := self.next) is None or value is DROPPED:
            self.on_done(batch, slot, value)
        elif stage := following.stage:
            stage.hand_over((batch, slot, following, value))
        else:
            run_here([(batch, slot, following, value)])


Work = tuple[PendingBatch, int, Node, Any]
"""A batch, a slot, the step that is next for it, and its value so far."""


class NotNow(BaseException):
    """A step may not start at the moment, so its work goes back to its stage."""


def run_plain_steps(context: SampleContext, work: Work, spent: float = 0.0) -> None:
    """Run a step that is not async, and the ones after it that have the same place.

    `spent` is the seconds that the sample has had on this thread already.
    """
    batch, slot, node, value = work
    if batch.ended:
        return None
    context.batch, context.slot = batch, slot
    stage, started = node.stage, perf_counter() - spent
    try:
        while True:
            result = node.call(value)
            if type(result) is CoroutineType:
                return node.on_coroutine((batch, slot, node, value), result)
            value = node.merge(value, result) if node.merge else result
            following = node.next
            if following is None or value is DROPPED or following.stage not in (stage, None):
                break
            node = following
    except BaseException as error:
        if stage and (isinstance(error, NotNow) or is_ctrl_c(error)):
            stage.put_back((batch, slot, node, value), error)
        elif is_ctrl_c(error):
            raise
        else:
            node.on_error(batch, slot, error)
        return None
    if on_full := node.on_full:
        batch.costs.decodes.append(perf_counter() - started)
        batch.samples[slot] = value
        return None if batch.countdown.pop() else on_full(batch)
    if slot == WHOLE_BATCH:
        batch.costs.collate += perf_counter() - started
    else:
        batch.costs.decodes.append(perf_counter() - started)
    return node.pass_on(batch, slot, value)


def run_here(works: Iterable[Work]) -> None:
    context = SampleContext()
    token = current_sample.set(context)
    try:
        for work in works:
            run_plain_steps(context, work)
    finally:
        current_sample.reset(token)


def is_ctrl_c(error: BaseException) -> bool:
    on_main_thread = threading.current_thread() is threading.main_thread()
    return isinstance(error, KeyboardInterrupt) and on_main_thread


class Stage(ABC):
    """A place where steps run. Every method may be called from any thread."""

    @abstractmethod
    def add(self, works: Iterable[Work]) -> None:
        """Queue samples' first steps."""

    @abstractmethod
    def hand_over(self, work: Work) -> None:
        """Queue a later step, which goes ahead of first ones."""

    def queue(self, work: Work, size: int) -> None:
        """`hand_over` for one of many values of known size, after which `wake_for_queued` comes."""
        self.hand_over(work)

    def wake_for_queued(self) -> None:  # noqa: B027
        pass

    def put_back(self, work: Work, reason: BaseException) -> None:
        raise NotImplementedError


class QueuedStage(Stage):
    """A stage that works ahead of the consumer, but starts no sample while the backlog is full."""

    def __init__(self, backlog: "Backlog") -> None:
        self._backlog = backlog
        self._fresh: deque[Work] = deque()
        self._begun: deque[tuple[Work, int]] = deque()

    def add(self, works: Iterable[Work]) -> None:
        self._fresh.extend(works)
        self.wake()

    def hand_over(self, work: Work) -> None:
        self.queue(work, 0 if work[1] == WHOLE_BATCH else size_of(work[3]))
        self.wake()

    def queue(self, work: Work, size: int) -> None:
        self._begun.append((work, self._backlog.add(size) if size >= _WORTH_COUNTING else 0))

    def wake_for_queued(self) -> None:
        self.wake()

    @abstractmethod
    def wake(self) -> None:
        """There may be work to take."""

    @abstractmethod
    def pause(self) -> None:
        """Start nothing more, but keep the work. May run in a finaliser, so it takes no lock."""

    @abstractmethod
    def resume(self) -> None: ...

    def clear(self) -> None:
        self._fresh.clear()
        self._begun.clear()

    def _available(self) -> int:
        return len(self._begun) + (0 if self._backlog.is_full else len(self._fresh))

    def _take(self) -> Work:
        """Raises IndexError if there is none to take."""
        if not (self._begun or self._backlog.is_full):
            return self._fresh.popleft()
        work, size = self._begun.popleft()
        if size:
            self._backlog.remove(size)
        return work


class Backlog:
    """Counts the bytes that wait between two places, such as downloads that wait for a decoder."""

    def __init__(self) -> None:
        self.is_full = False
        self.stages: list[QueuedStage] = []
        self._bytes = self._removed = 0
        self._lock = threading.Lock()

    def add(self, size: int) -> int:
        with self._lock:
            self._bytes += size
            self.is_full = self._bytes > _MOST_WAITING_BYTES
        return size

    async def wait_for_room(self) -> None:
        """Only for as long as it drains: the read that waits may hold what another loader needs."""
        while self.is_full:
            removed, deadline = self._removed, perf_counter() + _LONGEST_STALL
            while self.is_full and removed == self._removed:
                if perf_counter() > deadline:
                    return
                await asyncio.sleep(0.01)

    def remove(self, size: int) -> None:
        with self._lock:
            self._bytes, self._removed = self._bytes - size, self._removed + 1
            was_full, self.is_full = self.is_full, self._bytes > _MOST_WAITING_BYTES
            has_room_again = was_full and not self.is_full
        if has_room_again:
            for stage in self.stages:
                stage.wake()
