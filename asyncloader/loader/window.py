"""The batches between being drawn and being delivered."""

import functools
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from asyncloader.collate.nesting import size_of
from asyncloader.engine.messages import BatchRequest, BatchResult, Emit
from asyncloader.engine.runner import Run
from asyncloader.loader.position import Mark
from asyncloader.loader.window_size import WindowSize
from asyncloader.runtime.notes import add_note
from asyncloader.runtime.sample import ReadCounters
from asyncloader.runtime.threads import blocking_pool

_BATCHES_PER_RESIZE = 8


class Producer(ABC):
    """A feed at work on one epoch."""

    counters: ReadCounters | None = None
    """What storage did to get the items."""

    upstream: "Window | None" = None
    """The window that its items come out of, if they have been loaded already."""

    fills_late = False
    """It fills a free place only in the consumer's next call, so the window has one more."""

    @abstractmethod
    def supply(self, window: "Window") -> None:
        """Add requests while the window has room, now or later, and `finish` it at the end."""

    def around(self, run: Run) -> Run:
        """The run that is given its requests, if they need something before `run` gets them."""
        return run

    def is_live(self) -> bool:
        """Whether what it has taken belongs to the next iteration, if the consumer leaves now."""
        return False

    def pause(self) -> None:  # noqa: B027
        """The consumer has left for now."""

    def close(self) -> None:  # noqa: B027
        """The consumer has left for good."""

    async def release(self) -> None:  # noqa: B027
        """After a pause, let go of what someone else may be waiting for."""


Entry = tuple[BatchRequest, Mark | None]


class Window:
    """A bounded number of requests, drawn by a producer and loaded by a run.

    Its lock guards the two tables, and no user's code runs under it. A paused window does no work
    but keeps its requests, so that `resume` loses none.

    Args:
        start_run: Starts the engines, given where their results go.
        size: None if it holds one batch, and that only once the consumer has asked for it.
        on_ready: Is called, on any thread, when `peek` may have something new.
        prepare: Is applied to each batch on its way in. It may block.
    """

    def __init__(
        self,
        producer: Producer,
        start_run: Callable[[Emit], Run],
        size: WindowSize | None,
        in_order: bool,
        on_ready: Callable[[], None],
        prepare: Callable[[Any], Any] | None = None,
    ) -> None:
        self.producer = producer
        self.is_paused = True
        self.feed_error: BaseException | None = None
        self.capacity = 0 if size is None else 1
        self.upstream_results: deque[BatchResult] = deque(maxlen=4096)
        """Without their batches, for the statistics."""
        self._start_run: Callable[[Emit], Run] | None = start_run
        self._size, self._in_order = size, in_order
        self._on_ready, self._prepare = on_ready, prepare
        self._run: Run | None = None
        self._lock = threading.RLock()  # a finaliser may close the window in the middle of a call
        self._open: dict[int, Entry] = {}
        self._done: dict[int, BatchResult] = {}
        self.oldest = -1
        """The number of the first request in it, or -1."""
        self._finished = False
        self._batch_size = 1
        self._batch_bytes: int | None = None
        self._until_resize = 0
        self._ahead_of_first: int | None = None
        """A batch that is ready while the first waits for a slow host. It shows a batch's size."""
        self.seed: int | None = None
        """If set, it takes the place of the requests' own."""

    def __len__(self) -> int:
        return len(self._open)

    def __bool__(self) -> bool:
        return True

    # For the producer.

    def has_room(self) -> bool:
        return len(self._open) < self.capacity and not (self.is_paused or self._finished)

    def add(
        self, request: BatchRequest, mark: Mark | None = None, result: BatchResult | None = None
    ) -> None:
        """Take a request, which needs no work if its `result` is given."""
        with self._lock:
            if self.seed is not None:
                request.seed = self.seed
            if not self._open:
                self.oldest = request.number
            self._open[request.number] = request, mark
            run = self._run
        if result:
            self._complete(result, self.seed)
        elif run:
            run.submit(request)
            if self._batch_bytes is None and self._size:
                self._resize(len(request.positions))

    def finish(self, error: BaseException | None = None) -> None:
        self.feed_error, self._finished = error, True
        self._on_ready()

    def has_results(self) -> bool:
        return bool(self._done)

    # For the consumer.

    def resume(self) -> None:
        if self._start_run and not (self._run and self._run.resume()):
            emit: Emit = self._complete if self._prepare is None else self._prepare_soon
            if self.seed is not None:
                emit = functools.partial(emit, seed=self.seed)  # type: ignore[call-arg]
            run = self._start_run(emit)
            with self._lock:
                self._run = run
                undone = [entry for number, entry in self._open.items() if number not in self._done]
            for request, _ in undone:
                run.submit(request)
        self.is_paused = False
        self.refill()

    def reseed(self, seed: int) -> None:
        """After a pause, have every batch that is still to come loaded with `seed`."""
        with self._lock:
            run, self._run, self._done, self.seed = self._run, None, {}, seed
            for number, (request, mark) in self._open.items():
                self._open[number] = replace(request, seed=seed), mark
        if run:
            run.stop()

    def refill(self, is_asked: bool = False) -> None:
        """With `is_asked`, the consumer wants a batch now."""
        self.capacity = self.capacity or is_asked
        if (number := self._ahead_of_first) is not None:
            self._ahead_of_first = None
            if (result := self._done.get(number)) and (entry := self._open.get(number)):
                self._learn_from(entry[0], result)
        if len(self._open) < self.capacity and not (self.is_paused or self._finished):
            self.producer.supply(self)

    def peek(self) -> BatchResult | None:
        """The result whose turn it is, if it has come."""
        if self._in_order:
            return self._done.get(self.oldest)
        with self._lock:
            return next(iter(self._done.values()), None)

    def take(self, result: BatchResult) -> Entry:
        """Remove what `peek` gave."""
        with self._lock:
            entry = self._open.pop(result.number)
            del self._done[result.number]
            self.oldest = next(iter(self._open), -1)
        if self._size is None:
            self.capacity = 0
        elif result.count:
            self._learn_from(entry[0], result)
        return entry

    def is_exhausted(self) -> bool:
        return self._finished and not self._open

    def innermost(self) -> "Window":
        """The window in which the dataset's own steps run."""
        return self.producer.upstream or self

    def reads_in_flight(self) -> int:
        return self._run.reads_in_flight() if self._run and not self.is_paused else 0

    def awaiting(self) -> str:
        """What the oldest request is waiting for, in words."""
        if self._run and (number := self.oldest) >= 0:
            return self._run.awaiting(number)
        upstream = self.producer.upstream
        return upstream.awaiting() if upstream else "the sampler's or stream's next item"

    def pause(self) -> None:
        if not self.is_paused:
            self.is_paused = True
            if self._run:
                self._run.pause()
            self.producer.pause()

    def close(self) -> None:
        self.pause()
        self.producer.close()
        with self._lock:
            self._open, self._done, self._finished = {}, {}, True
            self.oldest = -1
        self._start_run = None  # or the runner's workers would last until the collector runs
        if self._run:
            self._run.stop()

    async def settled(self) -> None:
        """After a pause, wait for the work that the consumer's hosts do not own."""
        await self.producer.release()
        if self._run and self.is_paused:
            await self._run.closed()

    # Inside.

    def _learn_from(self, request: BatchRequest, result: BatchResult) -> None:
        size = self._size
        if result.has_many_hosts and self._in_order and size and not size.has_many_hosts:
            self._size, self._until_resize = replace(size, has_many_hosts=True), 0
        self._until_resize -= 1
        if self._until_resize <= 0:
            samples = result.costs.sample_bytes if result.costs else 0
            records = size_of(request.indices)  # a stream's are kept until it is taken
            self._batch_bytes = records + max(1, samples, result.size or size_of(result.batch))
            self._resize(len(request.positions))
            self._until_resize = min(self.capacity, _BATCHES_PER_RESIZE)

    def _resize(self, batch_size: int) -> None:
        if self._run and self._size:
            self._batch_size = max(batch_size, self._batch_size // 2, 1)
            wanted = self._size.capacity(
                self._batch_size, self._batch_bytes, self._run.concurrency()
            )
            self.capacity = wanted + self.producer.fills_late

    def _prepare_soon(self, result: BatchResult, seed: int | None = None) -> None:
        def prepare() -> None:
            assert self._prepare
            try:
                result.batch = self._prepare(result.batch)
            except Exception as error:
                result.error = add_note(error, "while pinning a batch")
            self._complete(result, seed)

        blocking_pool.submit(prepare)

    def _complete(self, result: BatchResult, seed: int | None = None) -> None:
        with self._lock:
            if result.number not in self._open or seed != self.seed:
                return
            self._done[result.number] = result
            is_due = not self._in_order or self.oldest == result.number
        if not is_due and self._batch_bytes is None and result.has_many_hosts and result.count:
            self._ahead_of_first, is_due = result.number, True
        if is_due:
            self._on_ready()
