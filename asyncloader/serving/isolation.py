"""Answering one batch, and finding out whose fault a failure is."""

from asyncio import InvalidStateError
from typing import NamedTuple

from asyncloader.runtime.notes import add_note
from asyncloader.serving.calls import BatchCalls, Failure, Step
from asyncloader.serving.outages import blames_backend, blames_input
from asyncloader.serving.requests import Batch, Request, fail, unanswered
from asyncloader.serving.snapshots import Snapshots
from asyncloader.serving.stats import Counters

_PROBES = 5
_FAILURES_OF_AN_OUTAGE = 32
_GOLDEN_RATIO = 0.618034  # its multiples spread evenly, and fall in with no period of the callers


class _Failed(NamedTuple):
    requests: list[Request]
    step: Step
    error: BaseException


class BatchRun:
    """All the tries that one batch needs."""

    def __init__(
        self, batch: Batch, calls: BatchCalls, counters: Counters, *, isolate_errors: bool
    ) -> None:
        self._batch = batch
        self._calls = calls
        self._counters = counters
        self._isolate_errors = isolate_errors
        requests = batch.requests
        exposed = len(requests) > 1 and calls.may_change(requests[0].sample, in_fn=isolate_errors)
        self._snapshots = Snapshots() if exposed else None

    async def answer(self) -> None:
        """Give every request that is still wanted its result or its error."""
        if failed := await self._try(self._batch.requests):
            await self._isolate(failed, is_whole=True)

    async def _try(self, requests: list[Request]) -> _Failed | None:
        while requests:
            try:
                results = await self._calls.attempt(self._batch, requests, self._snapshots)
            except Failure as failure:
                self._calls.lone_failures += len(requests) == 1 and failure.step == "fn"
                return _Failed(requests, failure.step, failure.error)
            if results is not None:
                self._calls.lone_failures = 0
                for request, result in zip(requests, results, strict=True):
                    try:
                        request.answer.set_result(result)
                    except InvalidStateError:  # its caller has left
                        continue
                break
            requests = unanswered(requests)
        return None

    async def _retry(self, requests: list[Request]) -> _Failed | None:
        if not (requests := unanswered(requests)):
            return None
        self._counters.count_retry(len(requests))
        return await self._try(requests)

    async def _isolate(self, failed: _Failed, *, is_whole: bool = False) -> None:
        requests, step, error = failed
        if len(requests) == 1 or (step != "collate" and not self._isolate_errors):
            return fail(requests, error)
        if is_whole and self._snapshots and self._snapshots.lost:
            reason = next(iter(self._snapshots.lost.values()))
            add_note(error, f"Samples that cannot be copied are not tried again ({reason!r}).")
            fail(self._snapshots.lost, error)
        if step == "split":
            return await self._answer_one_by_one(unanswered(requests), error)
        halves = requests[: len(requests) // 2], requests[len(requests) // 2 :]
        parts = [part for half in halves if (part := await self._retry(half))]
        if is_whole and len(parts) == 2 and await self._is_down([failed, *parts]):
            if unanswered(requests):
                add_note(error, "fn seems to be down, so not every request was tried alone.")
            return fail(requests, error)
        for part in parts:
            await self._isolate(part)
        return None

    async def _is_down(self, failures: list[_Failed]) -> bool:
        """Whether `fn` fails whatever it is given, by the evidence of requests that run alone."""
        whole, *halves = failures
        kind = type(whole.error)
        if blames_input(whole.error) or any(len(half.requests) == 1 for half in halves):
            return False
        if any(failed.step != "fn" or type(failed.error) is not kind for failed in failures):
            return False
        # A few probes cannot tell an outage from mostly bad requests. They suffice only if the
        # error names the backend, or if `fn` has not been seen to work lately.
        is_likely = blames_backend(whole.error) or (
            self._calls.lone_failures >= _FAILURES_OF_AN_OUTAGE
        )
        messages = set()
        for probe in range(1, 1 + (_PROBES if is_likely else len(whole.requests))):
            if not (left := unanswered(whole.requests)):
                break
            failed = await self._retry([left[int(probe * _GOLDEN_RATIO % 1 * len(left))]])
            if failed is None:
                return False
            fail(failed.requests, failed.error)
            # A backend's error may name a port or a time. Any other must be the same in each word.
            messages.add("" if blames_backend(failed.error) else repr(failed.error))
            if type(failed.error) is not kind or len(messages) > 1:
                return False
        return True

    async def _answer_one_by_one(self, requests: list[Request], error: BaseException) -> None:
        """After a malformed output, only a batch of one cannot mix up answers."""
        results = {}
        blameless = len(requests) > 1
        for request in requests:
            self._counters.count_retry(1)
            try:
                results[request] = await self._calls.attempt(
                    self._batch, [request], self._snapshots
                )
            except Failure as failure:
                blameless = False
                fail([request], failure.error)
        if blameless and all(results.values()):
            fail(requests, error)  # fn itself cannot handle batches, which must not go unnoticed
        for request, result in results.items():
            if result and not request.answer.done():
                request.answer.set_result(result[0])
