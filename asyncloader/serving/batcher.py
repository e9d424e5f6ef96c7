"""Accepting requests, and deciding when a batch runs."""

import asyncio
import contextvars
import inspect
import math
from asyncio import Future
from collections.abc import Callable
from itertools import takewhile
from threading import get_ident
from time import perf_counter
from typing import Any, Self

from asyncloader.collate import default_collate
from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.threads import cpu_pool
from asyncloader.serving.calls import BatchCalls, fail, users_error
from asyncloader.serving.stats import BatcherStats, Counters
from asyncloader.serving.waiting import Answer, Requests, WaitingRoom


class Overloaded(RuntimeError):
    """The batcher has `max_pending` requests already. A service would answer 503."""


class Batcher:
    """Runs `fn` on batches of concurrent requests, and gives each caller its own result.

    Args:
        fn: Takes a batch and returns an array, a tensor, a list, or a tuple or dict of them, with
            one row for each sample. A plain function runs on a thread. Calls never overlap.
        max_batch_size: The most samples in a batch.
        max_wait: Seconds that a sample may wait for a fuller batch although `fn` is idle.
        max_pending: The most unanswered requests; one more raises `Overloaded`.
        collate_fn: Turns a list of samples into a batch; `list` leaves it as it is.
        transform: Turns what was submitted into a sample. Calls overlap each other and `fn`.
        isolate_errors: Whether a batch on which `fn` fails is run again in parts, so that only
            the requests at fault fail. Turn it off if `fn` must not see a sample twice.
        timeout: Seconds after which an unanswered request raises `TimeoutError`.
    """

    def __init__(
        self,
        fn: Callable[[Any], Any],
        *,
        max_batch_size: int = 32,
        max_wait: float = 0.0,
        max_pending: int = 1024,
        collate_fn: Callable[[list[Any]], Any] | None = default_collate,
        transform: Callable[[Any], Any] | None = None,
        isolate_errors: bool = True,
        timeout: float | None = 300.0,
    ) -> None:
        for name, step in {"fn": fn, "collate_fn": collate_fn, "transform": transform}.items():
            if not callable(step) and (name == "fn" or step is not None):
                raise TypeError(f"{name} must be callable, not {type(step).__name__}")
        if max_wait is None or not 0 <= max_wait < math.inf:
            raise ValueError(f"max_wait must be 0 or more seconds, not {max_wait}")
        if timeout is not None and not max_wait < timeout < math.inf:
            raise ValueError(f"timeout must be None or above max_wait={max_wait}, not {timeout}")
        self._fn = fn
        self._max_batch_size = whole_number("max_batch_size", max_batch_size)
        self._max_wait = max_wait
        self._max_pending = whole_number("max_pending", max_pending)
        self._collate_fn = collate_fn or default_collate
        self._transform = transform
        self._transform_is_async = transform is not None and is_async(transform)
        self._isolate_errors = isolate_errors
        self._timeout = timeout
        self._counters = Counters()
        # A user's collate_fn may pad, so it gets samples of any shape.
        self._waiting = WaitingRoom(max_batch_size, alike_only=self._collate_fn is default_collate)
        self._pending: dict[Answer, float] = {}  # with the time of acceptance
        self._workers: dict[asyncio.Task[None], Requests | None] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closing = False
        self._loop_thread: int | None = None  # set while requests are accepted
        self._wait_timer: asyncio.TimerHandle | None = None
        self._timeout_timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        if self._loop is not None:
            raise RuntimeError("this Batcher is open already; enter it once, and share it")
        self._loop = asyncio.get_running_loop()
        self._closing = False
        self._context = contextvars.copy_context()  # `fn` belongs to no one request
        self._counters = Counters()
        self._calls = BatchCalls(self._fn, self._collate_fn, self._isolate_errors, self._counters)
        self._expire()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Finish what was accepted. If that is cancelled, the callers get an error instead."""
        self._closing, self._loop_thread = True, None
        try:
            self._start_worker()
            if self._pending:
                await asyncio.wait(self._pending)
            if self._workers:  # `fn` may still be at work for callers who have left
                await asyncio.wait(self._workers, timeout=self._timeout)
        finally:
            for answer in self._pending:
                fail([answer], RuntimeError("the Batcher was stopped before it could answer"))
            for handle in (*self._workers, self._wait_timer, self._timeout_timer):
                if handle:
                    handle.cancel()
            self._workers = {}
            self._loop = self._wait_timer = None

    async def submit(self, sample: Any) -> Any:
        """This sample's own row of `fn`'s output, or its own error."""
        if get_ident() != self._loop_thread:  # several times quicker than asking for the loop
            self._require_open()
        pending, counters = self._pending, self._counters
        if len(pending) >= self._max_pending:
            counters.overloaded += 1
            raise Overloaded(f"max_pending={self._max_pending} requests are unanswered already")
        answer: Answer = Future(loop=self._loop)
        pending[answer] = perf_counter()
        preparing = None
        try:
            if self._transform is not None:
                preparing = asyncio.create_task(self._prepare(answer, self._transform, sample))
            elif self._waiting.add(answer, sample):
                self._start_worker()
            result = await answer
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError):
                counters.cancelled += 1
            else:
                counters.failed += 1
            if preparing:
                preparing.cancel()
            answer.cancel()  # also keeps asyncio from logging an error that came too late
            self._waiting.discard(answer)
            raise
        else:
            counters.answered += 1
            return result
        finally:
            del pending[answer], answer  # an error's traceback leads back to this frame

    def stats(self) -> BatcherStats:
        """What has happened since the batcher was entered. Print it for a table and a diagnosis."""
        return self._counters.freeze(len(self._pending), self._max_batch_size, self._max_wait)

    def _require_open(self) -> None:
        if asyncio.get_running_loop() is not self._loop or self._closing:
            raise RuntimeError(
                "this Batcher is closed: submit inside `async with batcher`, on the same event loop"
            )
        self._loop_thread = get_ident()

    async def _prepare(self, answer: Answer, transform: Callable[[Any], Any], value: Any) -> None:
        start = perf_counter()
        try:
            if self._transform_is_async:
                sample = transform(value)
            else:
                sample = await cpu_pool.run(transform, value)
            if inspect.iscoroutine(sample):
                sample = await sample
            self._counters.transform.add(perf_counter() - start)
            if not answer.done() and self._waiting.add(answer, sample):
                self._start_worker()
        except BaseException as error:
            fail([answer], users_error(error))

    def _start_worker(self) -> None:
        """Start a first worker for any request, and further ones only for full batches."""
        count = len(self._workers)
        if count and (count >= self._calls.depth or not self._waiting.has_full()):
            return
        if self._loop and self._waiting:
            work = self._work(self._workers)
            # Not create_task: an eager task factory would run it before it is recorded here.
            task = asyncio.Task(
                work, loop=self._loop, name="asyncloader-batcher", context=self._context
            )
            self._workers[task] = None

    async def _work(self, workers: dict[Any, Requests | None]) -> None:
        """Run batches while any is due. Whatever arrives before it starts joins its first one."""
        task = asyncio.current_task()
        try:
            while True:
                max_wait = 0 if self._closing else self._max_wait
                requests = self._waiting.take(max_wait, only_full=any(workers.values()))
                if requests is None:
                    break
                workers[task] = requests
                self._start_worker()
                await self._calls.answer(requests)
                workers[task] = requests = None
                await asyncio.sleep(0)  # callers who come straight back share the next batch
        finally:
            if abandoned := workers.pop(task, None):
                fail(abandoned, RuntimeError("the Batcher's task was cancelled"))
            if self._loop and self._waiting and not (workers or self._wait_timer):
                delay = self._waiting.oldest() + self._max_wait - perf_counter()
                self._wait_timer = self._loop.call_later(delay, self._end_wait)

    def _end_wait(self) -> None:
        self._wait_timer = None
        self._start_worker()

    def _expire(self) -> None:
        """Fail overdue requests, and stop overdue calls. One timer serves them all."""
        if self._timeout is None:
            return
        limit = perf_counter() - self._timeout
        for answer in takewhile(lambda answer: self._pending[answer] <= limit, self._pending):
            fail([answer], TimeoutError(f"the request had no answer in timeout={self._timeout} s"))
        starts = [*self._pending.values(), perf_counter()]
        for task, requests in list(self._workers.items()):
            if not requests:
                continue
            starts.append(requests.since)  # a call is watched even if its callers have given up
            if requests.since <= limit and all(answer.done() for answer in requests):
                del self._workers[task]
                task.cancel()
                self._start_worker()
        oldest = min(start for start in starts if start > limit)
        self._timeout_timer = asyncio.get_running_loop().call_later(oldest - limit, self._expire)
