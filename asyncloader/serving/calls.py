"""Answering one batch: collate, call, split, and find out whose fault a failure is."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from time import perf_counter
from typing import Any

import numpy as np

from asyncloader.collate import default_collate, split_batch
from asyncloader.collate.nesting import size_of
from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.own_thread import own_thread
from asyncloader.runtime.threads import blocking_pool, raisable
from asyncloader.serving.stats import Counters
from asyncloader.serving.waiting import Answer, Requests

_LIGHT_BYTES = 256 << 10  # copying less is quicker than a trip to a thread
_TINY_BYTES = 500  # checking such arrays again would take longer than stacking them
_QUICK_CALL = 200e-6
_is_done = asyncio.Future.done


class _Failure(Exception):
    """Carries the user's error, and the step that it came from."""

    def __init__(self, step: str, error: BaseException) -> None:
        self.step = step
        self.error = error


class BatchCalls:
    """Calls `fn` for one batch at a time. The next batch may be collated meanwhile."""

    def __init__(
        self,
        fn: Callable[[Any], Any],
        collate_fn: Callable[[list[Any]], Any],
        isolate_errors: bool,
        counters: Counters,
    ) -> None:
        self._fn = fn
        self._collate_fn = collate_fn
        self._isolate_errors = isolate_errors
        self._counters = counters
        self.depth = 2
        """How many batches are worth having under way, so that `fn` never waits for the loop."""
        # One thread, as a tokenizer may need; in the CPU pool it would queue behind transforms.
        self._collate_thread = own_thread(self)
        self._thread = None if is_async(fn) else own_thread(getattr(fn, "__self__", fn))
        self._collates_async = is_async(collate_fn)
        self._turn = asyncio.Lock()

    async def answer(self, requests: Requests) -> None:
        """Give every request that is still wanted its result or its error."""
        while requests := _still_wanted(requests):
            try:
                results = await self._attempt(requests)
            except _Failure as caught:
                step, error = caught.step, caught.error
                break
            if results is not None:
                for answer, result in zip(requests, results, strict=True):
                    if not answer.done():
                        answer.set_result(result)
                return
        else:
            return
        if len(requests) == 1 or (step != "collate" and not self._isolate_errors):
            fail(requests, error)
        elif step == "split":
            await self._answer_one_by_one(requests, error)
        else:
            items = list(requests.items())
            for half in items[: len(items) // 2], items[len(items) // 2 :]:
                self._counters.retries += 1
                await self.answer(Requests(requests.since, half))

    async def _answer_one_by_one(self, requests: Requests, error: BaseException) -> None:
        """After a malformed output, only a batch of one cannot mix up answers."""
        results = {}
        blameless = True
        for answer, sample in requests.items():
            self._counters.retries += 1
            try:
                results[answer] = await self._attempt(Requests(requests.since, [(answer, sample)]))
            except _Failure as failure:
                blameless = False
                fail([answer], failure.error)
        if blameless and all(results.values()):
            fail(requests, error)  # fn itself cannot handle batches, which must not go unnoticed
        for answer, result in results.items():
            if result and not answer.done():
                answer.set_result(result[0])

    async def _attempt(self, requests: Requests) -> list[Any] | None:
        """The results, or None if a request was cancelled before `fn` began."""
        samples = list(requests.values())
        collate = self._collate_fn
        step = "collate"
        try:
            start = perf_counter()
            if collate is default_collate and _is_tiny_array(samples[0]):
                batch = np.array(samples, samples[0].dtype)  # the waiting room found them alike
            elif self._collates_async or self._is_light(samples):
                batch = collate(samples)
            else:
                batch = await self._collate_thread.run(collate, samples)
            if inspect.iscoroutine(batch):
                batch = await batch
            self._counters.collate.add(perf_counter() - start)
            step = "fn"
            if self._thread is not None:
                results = await self._thread.run(self._call, batch, requests)
                if results is None or isinstance(results, list):
                    return results
                self._thread = None  # a plain function that returns an awaitable, as a lambda may
                async with self._turn:
                    return await self._split_async(await results, len(requests))
            async with self._turn:
                return await self._call_async(batch, requests)
        except _Failure:
            raise
        except BaseException as error:
            raise _Failure(step, users_error(error)) from None

    def _is_light(self, samples: list[Any]) -> bool:
        if self._collate_fn is default_collate:
            return size_of(samples[0]) * len(samples) <= _LIGHT_BYTES
        return self._collate_fn is list

    def _call(self, batch: Any, requests: Requests) -> list[Any] | Awaitable[Any] | None:
        if any(map(_is_done, requests)):
            return None
        start = perf_counter()
        try:
            output = self._fn(batch)
        finally:
            seconds = self._counters.count_call(len(requests), requests.since, start)
            self.depth = 16 if seconds < _QUICK_CALL else 2
        # Split before the next call, which may write to the same output buffer.
        return output if inspect.isawaitable(output) else _split(output, len(requests))

    async def _call_async(self, batch: Any, requests: Requests) -> list[Any] | None:
        if any(map(_is_done, requests)):
            return None
        start = perf_counter()
        try:
            output = await self._fn(batch)
        finally:
            self._counters.count_call(len(requests), requests.since, start)
        return await self._split_async(output, len(requests))

    async def _split_async(self, output: Any, count: int) -> list[Any]:
        if size_of(output) <= _LIGHT_BYTES:
            return _split(output, count)
        return await blocking_pool.run(_split, output, count)


def _is_tiny_array(sample: Any) -> bool:
    return type(sample) is np.ndarray and sample.nbytes <= _TINY_BYTES and sample.dtype.kind != "O"


def _split(output: Any, count: int) -> list[Any]:
    try:
        return split_batch(output, count)
    except Exception as error:
        raise _Failure("split", error) from None


def _still_wanted(requests: Requests) -> Requests:
    if any(map(_is_done, requests)):
        return Requests(requests.since, (item for item in requests.items() if not item[0].done()))
    return requests


def users_error(error: BaseException) -> BaseException:
    """What to give a caller for an error out of their code. Our own cancellation is raised."""
    if isinstance(error, GeneratorExit | KeyboardInterrupt):
        raise error
    if isinstance(error, asyncio.CancelledError) and asyncio.current_task().cancelling():  # type: ignore[union-attr]
        raise error
    return raisable(error)


def fail(answers: Iterable[Answer], error: BaseException) -> None:
    for answer in answers:
        if not answer.done():
            answer.set_exception(error)
