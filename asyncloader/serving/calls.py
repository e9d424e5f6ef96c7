"""One try at a batch: collate, call `fn`, and split its output."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any, Literal

import numpy as np

from asyncloader.collate import default_collate, split_batch
from asyncloader.collate.nesting import leaves, size_of
from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.own_thread import OwnThread, own_thread
from asyncloader.runtime.threads import ThreadPool, blocking_pool
from asyncloader.serving.requests import Batch, Request, any_answered, users_error
from asyncloader.serving.snapshots import Snapshots
from asyncloader.serving.stats import Counters

_LIGHT_BYTES = 256 << 10  # copying less is quicker than a trip to a thread
_TINY_BYTES = 500  # checking such arrays again would take longer than stacking them
_QUICK_CALL = 200e-6

Step = Literal["collate", "fn", "split"]


class Failure(Exception):
    """Carries the user's error, and the step that it came from."""

    def __init__(self, step: Step, error: BaseException) -> None:
        self.step = step
        self.error = error


class _Call:
    """One call of `fn`. A thread fills in the times, and the loop counts them."""

    __slots__ = ("argument", "droppable", "end", "size", "start")

    def __init__(self, argument: Any, size: int, droppable: list[Request]) -> None:
        self.argument = argument
        self.size = size
        self.droppable = droppable
        self.start: float | None = None
        self.end: float | None = None

    def is_outdated(self) -> bool:
        return any_answered(self.droppable)


class BatchCalls:
    """Makes up to `concurrency` calls of `fn` at a time. The next batch is collated meanwhile."""

    def __init__(
        self,
        fn: Callable[[Any], Any],
        collate_fn: Callable[[list[Any]], Any],
        concurrency: int,
        counters: Counters,
    ) -> None:
        self._fn = fn
        self._collate_fn = collate_fn
        self._concurrency = concurrency
        self._counters = counters
        self.depth = concurrency + 1
        """How many batches are worth having under way, so that `fn` never waits for the loop."""
        self.lone_failures = math.inf
        """How many requests have failed alone since `fn` last answered, if it ever has."""
        # One thread, as a tokenizer may need; in the CPU pool it would queue behind transforms.
        self._collate_thread = own_thread(self)
        self._collates_async = is_async(collate_fn)
        self._is_plain = not is_async(fn)
        self._turns = asyncio.Semaphore(concurrency)
        self._only_thread = None
        self._pools: list[ThreadPool] = []
        if self._is_plain and concurrency == 1:
            self._only_thread = own_thread(getattr(fn, "__self__", fn))
        elif self._is_plain:
            self._pools = [ThreadPool("asyncloader-batcher", 1) for _ in range(concurrency)]
        self._free_threads = list(map(OwnThread, self._pools))

    def close(self) -> None:
        for pool in self._pools:
            pool.close()

    def may_change(self, sample: Any, *, in_fn: bool) -> bool:
        """Whether the user's `collate_fn`, or with `in_fn` also `fn`, gets at the sample itself."""
        if self._collate_fn is default_collate:
            if type(sample) is np.ndarray:
                return in_fn and sample.dtype.hasobject
            return in_fn and any(map(_holds_objects, leaves(sample)))
        return in_fn or self._collate_fn is not list

    async def attempt(
        self, batch: Batch, requests: list[Request], snapshots: Snapshots | None
    ) -> list[Any] | None:
        """The results, or None if a request was cancelled before `fn` began."""
        step: Step = "collate"
        call = None
        try:
            start = perf_counter()
            if self._collates_async:
                argument = self._collate_fn(await self._samples_off_loop(requests, snapshots))
            elif self._is_light(requests, snapshots):
                argument = self._collate(requests, snapshots)
            else:
                argument = await self._collate_thread.run(self._collate, requests, snapshots)
            if inspect.iscoroutine(argument):
                argument = await argument
            self._counters.count_collate(perf_counter() - start)
            step = "fn"
            call = _Call(argument, len(requests), [] if snapshots and snapshots.lost else requests)
            if self._only_thread:
                results = await self._on_thread(self._only_thread, batch, call)
                if not inspect.isawaitable(results):
                    return results
                self._only_thread, self._is_plain = None, False  # a lambda around an async function
                async with self._turns:
                    return await self._finish(call, results)
            async with self._turns:
                return await self._in_turn(batch, call)
        except Failure:
            raise
        except BaseException as error:
            raise Failure(step, users_error(error)) from None
        finally:
            if call and call.start is not None:
                batch.size_in_fn = batch.size_in_fn or call.size
                seconds = (call.end or perf_counter()) - call.start
                self._counters.count_call(call.size, call.start - requests[0].since, seconds)
                if self._only_thread:
                    self.depth = 16 if seconds < _QUICK_CALL else 2

    def _collate(self, requests: list[Request], snapshots: Snapshots | None) -> Any:
        samples = _samples_of(requests, snapshots)
        if self._collate_fn is default_collate and _is_tiny_array(samples[0]):
            return np.array(samples, samples[0].dtype)  # the waiting room found them alike
        return self._collate_fn(samples)

    def _is_light(self, requests: list[Request], snapshots: Snapshots | None) -> bool:
        if self._collate_fn is default_collate:
            return size_of(requests[0].sample) * len(requests) <= _LIGHT_BYTES
        return self._collate_fn is list and _is_light_copy(requests, snapshots)

    async def _samples_off_loop(
        self, requests: list[Request], snapshots: Snapshots | None
    ) -> list[Any]:
        if _is_light_copy(requests, snapshots):
            return _samples_of(requests, snapshots)
        return await self._collate_thread.run(_samples_of, requests, snapshots)

    async def _in_turn(self, batch: Batch, call: _Call) -> list[Any] | None:
        if not self._is_plain:
            if call.is_outdated():
                return None
            call.start = perf_counter()
            return await self._finish(call, self._fn(call.argument))
        thread = self._free_threads.pop()
        try:
            results = await self._on_thread(thread, batch, call)
        finally:
            self._free_threads.append(thread)
        return await self._finish(call, results) if inspect.isawaitable(results) else results

    async def _on_thread(
        self, thread: OwnThread, batch: Batch, call: _Call
    ) -> list[Any] | Awaitable[Any] | None:
        batch.is_on_thread = True
        try:
            return await thread.run(self._call, call)
        finally:
            batch.is_on_thread = False

    def _call(self, call: _Call) -> list[Any] | Awaitable[Any] | None:
        if call.is_outdated():
            return None
        call.start = perf_counter()
        try:
            output = self._fn(call.argument)
        finally:
            call.end = perf_counter()
        # Split before the next call, which may write to the same output buffer.
        return output if inspect.isawaitable(output) else _split(output, call.size)

    async def _finish(self, call: _Call, awaitable: Awaitable[Any]) -> list[Any]:
        try:
            output = await awaitable
        finally:
            call.end = perf_counter()
        # With several calls in flight, another one could write to the buffer during a trip.
        if self._concurrency > 1 or size_of(output) <= _LIGHT_BYTES:
            return _split(output, call.size)
        return await blocking_pool.run(_split, output, call.size)


def _samples_of(requests: list[Request], snapshots: Snapshots | None) -> list[Any]:
    return snapshots.samples_of(requests) if snapshots else [request.sample for request in requests]


def _is_light_copy(requests: list[Request], snapshots: Snapshots | None) -> bool:
    return not snapshots or sum(size_of(request.sample) for request in requests) <= _LIGHT_BYTES


def _is_tiny_array(sample: Any) -> bool:
    return type(sample) is np.ndarray and sample.nbytes <= _TINY_BYTES and sample.dtype.kind != "O"


def _holds_objects(leaf: Any) -> bool:
    return bool(getattr(getattr(leaf, "dtype", None), "hasobject", False))


def _split(output: Any, count: int) -> list[Any]:
    try:
        return split_batch(output, count)
    except Exception as error:
        raise Failure("split", error) from None
