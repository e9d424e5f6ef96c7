"""Accepting requests, and running the tasks and timers that answer them."""

import asyncio
import contextvars
import inspect
import math
from asyncio import Future
from collections.abc import Callable, Coroutine
from threading import get_ident
from time import perf_counter
from typing import Any, Self

from asyncloader.collate import default_collate
from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.threads import cpu_pool
from asyncloader.serving.calls import BatchCalls
from asyncloader.serving.isolation import BatchRun
from asyncloader.serving.requests import (
    Batch,
    Overloaded,
    Request,
    TooLate,
    fail,
    unanswered,
    users_error,
)
from asyncloader.serving.scheduler import Scheduler
from asyncloader.serving.stats import BatcherStats, Counters
from asyncloader.serving.waiting import WaitingRoom


class Batcher:
    """Runs `fn` on batches of concurrent requests, and gives each caller its own result.

    Enter it once with `async with`, and call `submit` for each request on the same event loop.
    Leaving the block finishes the requests that were accepted.

    Args:
        fn: Takes a batch and returns an array, a tensor, a list, or a tuple or dict of them, with
            one row for each sample. A plain function runs on a thread, and an async one on your
            event loop.
        max_batch_size: The most samples in a batch.
        max_wait: Seconds that a sample may wait for a fuller batch although `fn` is idle.
        max_pending: The most unanswered requests, counting those in `transform` and in `fn`. One
            more raises `Overloaded`.
        collate_fn: Turns a list of samples into a batch, and may be async. Pass `list` to get the
            list itself.
        transform: Turns what was submitted into a sample, and may be async. Calls overlap each
            other and `fn`. A plain function runs on a pool with a thread for each CPU.
        isolate_errors: Whether a batch on which `fn` fails is run again in parts, so that only
            the requests at fault fail. Turn it off if `fn` must not see a sample twice.
        timeout: Seconds after which an unanswered request raises `TimeoutError`, or `None` for no
            limit. A request that could not be answered by then raises `Overloaded` early.
        concurrency: The most calls of `fn` at a time. A plain `fn` gets that many threads.
        cost: Gives a sample's size after `transform`, such as its number of tokens. Only samples
            of like cost share a batch. It runs on the event loop, so it must be quick.
        max_batch_cost: The most that a batch's size times its highest cost may be. A sample above
            it runs alone. It needs `cost`.
        on_metric: Called on the event loop with the name and value of each measurement. Its first
            error is logged, and none affects a request.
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
        concurrency: int = 1,
        cost: Callable[[Any], float] | None = None,
        max_batch_cost: float | None = None,
        on_metric: Callable[[str, float], object] | None = None,
    ) -> None:
        _check_functions(fn, collate_fn, transform, cost, on_metric)
        if max_wait is None or not 0 <= max_wait < math.inf:
            raise ValueError(f"max_wait must be 0 or more seconds, not {max_wait}")
        if timeout is not None and not max_wait < timeout < math.inf:
            raise ValueError(f"timeout must be None or above max_wait={max_wait}, not {timeout}")
        if max_batch_cost is not None and not max_batch_cost > 0:
            raise ValueError(f"max_batch_cost must be None or above 0, not {max_batch_cost}")
        if max_batch_cost is not None and cost is None:
            raise ValueError("max_batch_cost needs a function that gives a cost, such as cost=len")
        self._fn = fn
        self._max_batch_size = whole_number("max_batch_size", max_batch_size)
        self._max_wait = max_wait
        self._max_pending = whole_number("max_pending", max_pending)
        self._collate_fn = collate_fn or default_collate
        self._transform = transform
        self._transform_is_async = transform is not None and is_async(transform)
        self._isolate_errors = isolate_errors
        self._timeout = timeout or math.inf
        self._concurrency = whole_number("concurrency", concurrency)
        self._cost = cost
        self._max_batch_cost = max_batch_cost or math.inf
        self._on_metric = on_metric
        self._has_steps_to_room = transform is not None or cost is not None or max_wait > 0
        self._counters = Counters(on_metric)
        self._pending: dict[Request, None] = {}  # in order of arrival
        self._own_timers: dict[Request, asyncio.TimerHandle] = {}
        self._workers: dict[asyncio.Task[None], Batch | None] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closing = False
        self._loop_thread: int | None = None  # set while requests are accepted
        self._wake_timer: asyncio.TimerHandle | None = None
        self._wake_at = math.inf
        self._timeout_timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        if self._loop is not None:
            raise RuntimeError("this Batcher is open already; enter it once, and share it")
        self._loop = asyncio.get_running_loop()
        self._closing = False
        self._context = contextvars.copy_context()  # `fn` belongs to no one request
        self._counters = Counters(self._on_metric)
        self._calls = BatchCalls(self._fn, self._collate_fn, self._concurrency, self._counters)
        self._room = WaitingRoom(
            self._max_batch_size,
            self._max_batch_cost,
            alike_only=self._collate_fn is default_collate,  # a user's collate_fn may pad
        )
        self._scheduler = Scheduler(self._room, self._concurrency)
        self._patience = self._scheduler.patience
        if self._timeout < math.inf:
            self._expire()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Finish what was accepted. If that is cancelled, the callers get an error instead."""
        self._closing, self._loop_thread = True, None
        try:
            self._start_worker()
            if self._pending:
                await asyncio.wait([request.answer for request in self._pending])
            if self._workers:  # `fn` may still be at work for callers who have left
                await asyncio.wait(self._workers, timeout=self._seconds_left_for_calls())
        finally:
            for request in self._pending:
                fail([request], RuntimeError("the Batcher was stopped before it could answer"))
            for handle in (*self._workers, self._wake_timer, self._timeout_timer):
                if handle:
                    handle.cancel()
            self._calls.close()
            self._workers = {}
            self._loop, self._wake_at = None, math.inf

    async def submit(self, sample: Any, *, timeout: float | None = None) -> Any:
        """Add a sample to a batch, and wait for its result.

        An error that `transform`, `cost`, `collate_fn` or `fn` raises for this sample is raised
        here. Cancelling the call withdraws the request.

        Args:
            sample: One input, which goes through `transform` if there is one.
            timeout: Seconds for this request, in the place of the batcher's `timeout`. Zero or
                less is refused at once, so you can pass what is left of a deadline.

        Returns:
            This sample's row of `fn`'s output. Its arrays and tensors are copies.

        Raises:
            Overloaded: `max_pending` requests are unanswered, or the answer would come too late.
                In the second case, the error is also a `TimeoutError`.
            TimeoutError: The request was accepted, but had no answer in time.
            RuntimeError: The batcher is not open on this event loop.
        """
        if get_ident() != self._loop_thread:  # several times quicker than asking for the loop
            self._require_open()
        pending = self._pending
        request = Request(Future(loop=self._loop), sample, perf_counter(), self._timeout)
        try:
            if len(pending) >= self._max_pending:
                raise Overloaded(f"max_pending={self._max_pending} requests are unanswered already")
            pending[request] = None
            if timeout is not None:
                self._set_timeout(request, timeout)
            longest_wait = len(pending) * self._scheduler.pace
            is_calm = longest_wait < request.timeout and longest_wait < self._patience.usual
            if not (is_calm or self._scheduler.admit(request.arrived, request.timeout)):
                self._hold(request)
            elif self._has_steps_to_room:
                self._begin(request)
            elif self._room.add(request):  # the common case, in fewer calls
                self._start_worker()
            result = await request.answer
        except BaseException as error:
            self._abandon(request, error)
            raise
        else:
            self._counters.answered += 1
            if self._on_metric:
                self._counters.report("answered", perf_counter() - request.arrived)
            return result
        finally:
            pending.pop(request, None)
            if timeout is not None and (timer := self._own_timers.pop(request, None)):
                timer.cancel()
            del request  # an error's traceback leads back to this frame

    def stats(self) -> BatcherStats:
        """Report what has happened since the batcher was entered.

        Returns:
            A frozen value. Print it for a table and a diagnosis.
        """
        return self._counters.freeze(
            len(self._pending), self._max_batch_size, self._max_wait, self._concurrency
        )

    def _require_open(self) -> None:
        if asyncio.get_running_loop() is not self._loop or self._closing:
            raise RuntimeError(
                "this Batcher is closed: submit inside `async with batcher`, on the same event loop"
            )
        self._loop_thread = get_ident()

    # A request's way to the waiting room

    def _begin(self, request: Request, context: contextvars.Context | None = None) -> None:
        if request.answer.done():  # it was held back, and its caller is just leaving
            return None
        if self._transform is None:
            return self._enqueue(request)
        request.since = perf_counter()
        work = self._prepare(request, self._transform)
        self._scheduler.in_transform[request] = self._start_task(work, context)
        return None

    async def _prepare(self, request: Request, transform: Callable[[Any], Any]) -> None:
        start = request.since
        try:
            if self._transform_is_async:
                sample = transform(request.sample)
            else:
                sample = await cpu_pool.run(transform, request.sample)
            if inspect.iscoroutine(sample):
                sample = await sample
        except BaseException as error:
            return fail([request], users_error(error))
        if request.answer.done():
            return None
        request.sample, request.since = sample, perf_counter()
        self._scheduler.end_transform(request, start, request.since)
        self._counters.count_transform(request.since - start)
        return self._enqueue(request)

    def _enqueue(self, request: Request) -> None:
        try:
            cost = None if self._cost is None else _checked_cost(self._cost(request.sample))
            if self._room.add(request, cost) or request.timeout < 2 * self._max_wait:
                self._start_worker()
        except Exception as error:
            fail([request], users_error(error))

    def _hold(self, request: Request) -> None:
        self._patience.held[request] = contextvars.copy_context()
        self._release_held()

    def _release_held(self) -> None:
        """Let held requests go on: the oldest if they are patient, and the newest if they fit."""
        patience, now = self._patience, perf_counter()
        while patience.held and patience.next_release() <= now:
            self._begin(*patience.release_oldest())
        while patience.held and self._scheduler.has_room():
            self._begin(*patience.held.popitem())
        if patience.held:
            self._wake_by(patience.next_release())

    def _abandon(self, request: Request, error: BaseException) -> None:
        """Take a request that ends without an answer out of wherever it is."""
        seconds = perf_counter() - request.arrived
        request.answer.cancel()  # also keeps asyncio from logging an error that came too late
        self._counters.count_error(error, seconds)
        if isinstance(error, asyncio.CancelledError):
            self._patience.gave_up_after(seconds)
        self._patience.held.pop(request, None)
        self._room.discard(request)
        if transforming := self._scheduler.in_transform.pop(request, None):
            transforming.cancel()
        if self._patience.held and not self._workers and self._loop:
            self._release_held()

    # Running batches

    def _start_worker(self) -> None:
        """Start a worker for any request while `fn` has room, and beyond that for a backlog."""
        count = len(self._workers)
        is_one_looking = count > len(self._scheduler.running)
        if is_one_looking or count >= self._calls.depth or not self._room.groups:
            return
        if count >= self._concurrency and not self._room.is_crowded():
            return
        if self._loop:
            work = self._work(self._workers, self._scheduler)
            self._workers[self._start_task(work, self._context)] = None

    def _start_task(
        self, work: Coroutine[Any, Any, None], context: contextvars.Context | None
    ) -> asyncio.Task[None]:
        # Not create_task: an eager task factory would run it before it is recorded.
        return asyncio.Task(work, loop=self._loop, name="asyncloader-batcher", context=context)

    async def _work(self, workers: dict[Any, Batch | None], scheduler: Scheduler) -> None:
        """Run batches while any is due. Whatever arrives before it starts joins its first one."""
        task = asyncio.current_task()
        try:
            while workers is self._workers and (batch := self._next_batch()):
                workers[task] = batch
                self._start_worker()
                try:
                    await BatchRun(
                        batch, self._calls, self._counters, isolate_errors=self._isolate_errors
                    ).answer()
                finally:
                    scheduler.end_batch(batch, perf_counter(), is_cut_short=task not in workers)
                workers[task] = batch = None
                await asyncio.sleep(0)  # callers who come straight back share the next batch
        finally:
            if abandoned := workers.pop(task, None):
                fail(abandoned.requests, RuntimeError("the Batcher's task was cancelled"))
            if self._room.groups and len(self._scheduler.running) < self._concurrency:
                self._wake_by(self._scheduler.next_due(self._max_wait))

    def _next_batch(self) -> Batch | None:
        if self._patience.held:
            self._release_held()
        if not self._room.groups:
            return None
        now = perf_counter()
        oldest = next(iter(self._pending))
        longest_wait = now - oldest.arrived + len(self._pending) * self._scheduler.pace
        is_calm = not self._own_timers and longest_wait < min(self._timeout, self._patience.usual)
        max_wait = 0 if self._closing else self._max_wait
        return self._scheduler.next_batch(now, max_wait, in_a_hurry=not is_calm)

    # Timers

    def _wake_by(self, time: float) -> None:
        if self._loop and time < self._wake_at:
            if self._wake_timer:
                self._wake_timer.cancel()
            self._wake_at = time
            self._wake_timer = self._loop.call_later(time - perf_counter(), self._wake)

    def _wake(self) -> None:
        self._wake_at = math.inf
        self._release_held()
        self._start_worker()

    def _seconds_left_for_calls(self) -> float | None:
        now = perf_counter()
        starts = [batch.requests[0].since if batch else now for batch in self._workers.values()]
        return max(starts) + self._timeout - now if self._timeout < math.inf else None

    def _set_timeout(self, request: Request, timeout: float) -> None:
        if not hasattr(timeout, "__float__") or math.isnan(timeout):
            raise ValueError(f"timeout must be None or a number of seconds, not {timeout!r}")
        if timeout <= 0:  # what is left of a caller's own deadline
            raise TooLate(f"timeout={timeout:g} s leaves no time for an answer")
        request.timeout = timeout
        if timeout < math.inf:
            loop = asyncio.get_running_loop()
            self._own_timers[request] = loop.call_later(timeout, self._time_out, request)

    def _time_out(self, request: Request) -> None:
        if not request.answer.done():
            self._counters.late += 1
            error = TimeoutError(f"the request had no answer in timeout={request.timeout} s")
            fail([request], error)

    def _expire(self) -> None:
        """Fail overdue requests, and stop overdue calls. One timer serves them all."""
        now = perf_counter()
        limit, starts = now - self._timeout, [now]
        for request in self._pending:
            if request.arrived > limit:
                starts.append(request.arrived)
                break
            if request.timeout <= self._timeout:
                self._time_out(request)
        for task, batch in list(self._workers.items()):
            if batch is None or batch.is_on_thread:
                continue
            since = batch.requests[0].since
            starts.append(since)  # a call is watched even if its callers have given up
            if since <= limit and not unanswered(batch.requests):
                del self._workers[task]
                task.cancel()
        oldest = min(start for start in starts if start > limit)
        self._timeout_timer = asyncio.get_running_loop().call_later(oldest - limit, self._expire)


def _check_functions(
    fn: object, collate_fn: object, transform: object, cost: object, on_metric: object
) -> None:
    on_the_loop = {"cost": cost, "on_metric": on_metric}
    named = {"fn": fn, "collate_fn": collate_fn, "transform": transform} | on_the_loop
    for name, function in named.items():
        if not callable(function) and (name == "fn" or function is not None):
            raise TypeError(f"{name} must be callable, not {type(function).__name__}")
        if name in on_the_loop and function is not None and is_async(function):
            raise TypeError(f"{name} must be a plain function, not an async one")


def _checked_cost(cost: Any) -> float:
    if not hasattr(cost, "__float__") or not 0 <= float(cost) < math.inf:
        raise ValueError(f"cost must return a number that is 0 or more, not {cost!r}")
    return float(cost)
