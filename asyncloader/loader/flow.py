"""The tickets between being drawn and being delivered."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from asyncloader.collate.nesting import size_of
from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.messages import BatchRequest, BatchResult, LoadSpec
from asyncloader.engine.runner import Emit, Run, Runner
from asyncloader.loader.window import Window
from asyncloader.runtime.sample import ReadCounters

Mark = dict[str, Any]
"""What a feed needs in order to carry on after some ticket. It is JSON-safe."""

_BATCHES_PER_RESIZE = 8


class Feed(ABC):
    """Where tickets come from."""

    live = False
    """Its items cannot be drawn a second time."""

    counters: ReadCounters | None = None
    """What storage did to get the items."""

    @abstractmethod
    def supply(self, flow: "Flow") -> None:
        """Add tickets while the flow has room, now or later, and call its `finish` at the end."""

    def pause(self) -> None:  # noqa: B027
        """The consumer has left for now."""

    def close(self) -> None:  # noqa: B027
        """The consumer has left for good."""

    async def closed(self) -> None:  # noqa: B027
        """After a pause or a close, wait until the work has ended."""


class Flow:
    """A bounded window of tickets, fed by a feed and worked off by a runner.

    A paused flow does no work but keeps its tickets, so that a later `resume` loses none. Every
    method may be called from any thread.
    """

    def __init__(
        self,
        feed: Feed,
        job: LoadSpec,
        recipe: Recipe,
        runner: Runner,
        window: Window,
        in_order: bool,
        stage: Callable[[BatchResult, Emit], None] | None = None,
    ) -> None:
        self.feed = feed
        self.caller_loop: asyncio.AbstractEventLoop | None = None
        self.run: Run | None = None
        self.feed_error: BaseException | None = None
        self._job, self._recipe, self._runner = job, recipe, runner
        self._window = window
        self._in_order = in_order
        self._stage = stage
        self._lock = threading.RLock()  # a finaliser may pause the flow in the middle of a call
        self._open: dict[int, tuple[BatchRequest, Mark | None]] = {}
        self._done: dict[int, BatchResult] = {}
        self._waiters: list[Callable[[], None]] = []
        self._stopped_run: Run | None = None
        self._finished = False
        self._capacity = 1
        self._batch_size = 1
        self._batch_bytes: int | None = None
        self._until_resize = 0

    # For the feed.

    def has_room(self) -> bool:
        return self.run is not None and len(self._open) < self._capacity and not self._finished

    def add(
        self, ticket: BatchRequest, mark: Mark | None = None, result: BatchResult | None = None
    ) -> None:
        """Take a ticket, which needs no work if its `result` is given."""
        with self._lock:
            self._open[ticket.number] = ticket, mark
            run = self.run
        if result:
            self._complete(result)
        elif run:
            run.submit(ticket)
            if self._batch_bytes is None:
                self._resize(len(ticket.positions))

    def finish(self, error: BaseException | None = None) -> None:
        with self._lock:
            self._finished, self.feed_error = True, error
            self._wake_if_ready()

    # For the consumer.

    def resume(self, caller_loop: asyncio.AbstractEventLoop) -> None:
        """Start or restart the work, for a consumer on `caller_loop`."""
        self.pause()
        with self._lock:
            if caller_loop is not self.caller_loop:  # the old loop's end may have caused errors
                self._done = {
                    n: r
                    for n, r in self._done.items()
                    if r.error is None or not self._open[n][0].positions
                }
            self.caller_loop = caller_loop
            emit = self._staged if self._stage else self._complete
            run = self.run = self._runner.start(self._job, self._recipe, emit, caller_loop)
            undone = [
                ticket for ticket, _ in self._open.values() if ticket.number not in self._done
            ]
        for ticket in undone:
            run.submit(ticket)
        self.top_up()

    def top_up(self) -> None:
        if self.has_room():
            self.feed.supply(self)

    def take(self) -> tuple[BatchRequest, Mark | None, BatchResult] | None:
        """The next result, if it has come. An error pauses the flow."""
        with self._lock:
            number = next(iter(self._open if self._in_order else self._done), -1)
            if (result := self._done.pop(number, None)) is None:
                return None
            ticket, mark = self._open.pop(number)
            if result.error is not None:
                self._set_back(ticket, mark, result)
        if result.count:
            self._until_resize -= 1
            if self._until_resize <= 0:
                self._batch_bytes = max(1, size_of(result.batch))
                self._resize(len(ticket.positions))
                self._until_resize = min(self._capacity, _BATCHES_PER_RESIZE)
        return ticket, mark, result

    def holds(self, number: int) -> bool:
        return number in self._open

    def is_ahead(self) -> bool:
        """Whether finished batches are waiting for the consumer."""
        return bool(self._done)

    def is_empty(self) -> bool:
        return not self._open

    def exhausted(self) -> bool:
        return self._finished and not self._open

    def notify(self, waiter: Callable[[], None]) -> bool:
        """Call `waiter` once there is something new; if there is already, return False instead."""
        with self._lock:
            if self._is_ready() or self.run is None:
                return False
            self._waiters.append(waiter)
            return True

    def forget(self, waiter: Callable[[], None]) -> None:
        with self._lock:
            if waiter in self._waiters:
                self._waiters.remove(waiter)

    def awaiting(self) -> str | None:
        """What the oldest ticket is waiting for; None if the feed has given none."""
        with self._lock:
            number = next(iter(self._open), None)
        return self.run.awaiting(number) if self.run and number is not None else None

    def pause(self) -> None:
        with self._lock:
            run, self.run = self.run, None
            self._wake()
        if run:
            run.stop()
            self._stopped_run = run
            self.feed.pause()

    def close(self) -> None:
        self.pause()
        self.feed.close()
        with self._lock:
            self._open, self._done = {}, {}

    async def closed(self) -> None:
        """After a pause or a close, wait until the work has ended."""
        run, self._stopped_run = self._stopped_run, None
        await self.feed.closed()
        if run:
            await run.closed()

    # Inside.

    def _set_back(self, ticket: BatchRequest, mark: Mark | None, failed: BatchResult) -> None:
        self.pause()
        if self.feed.live and failed.failures and len(ticket.positions) > 1:
            # The other items of its batch cannot be had again.
            slot, _ = failed.failures[0]
            self._open = {ticket.number: (ticket.without(slot), mark), **self._open}

    def _resize(self, batch_size: int) -> None:
        if run := self.run:
            self._batch_size = max(batch_size, self._batch_size // 2, 1)
            self._capacity = self._window.capacity(self._batch_size, self._batch_bytes, run.width())

    def _staged(self, result: BatchResult) -> None:
        assert self._stage
        self._stage(result, self._complete)

    def _complete(self, result: BatchResult) -> None:
        with self._lock:
            if result.number in self._open:
                self._done[result.number] = result
                self._wake_if_ready()

    def _is_ready(self) -> bool:
        if self._in_order and self._open:
            return next(iter(self._open)) in self._done
        return bool(self._done) or self.exhausted()

    def _wake_if_ready(self) -> None:
        if self._waiters and self._is_ready():
            self._wake()

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter()
