"""What a batcher has done, and what holds it back."""

import logging
import math
from asyncio import CancelledError
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from asyncloader.runtime.timing import Percentiles, Timings, table
from asyncloader.serving.requests import Overloaded, TooLate

_NEGLIGIBLE = 1e-3  # no step this short deserves advice, however quick `fn` is


@dataclass(frozen=True)
class BatcherStats:
    """What `Batcher.stats` returns. It prints as a table whose last line is the diagnosis.

    Counts start when the batcher is entered. Times are in seconds and cover its latest work; each
    has `mean`, `p50`, `p90` and `p99`.

    Attributes:
        answered: Requests that got a result.
        failed: Requests that raised an error other than `Overloaded`.
        cancelled: Requests whose caller was cancelled.
        overloaded: Requests that were refused with `Overloaded`.
        late: Those among the failed and the overloaded that could not meet their timeout.
        pending: Requests that are unanswered now.
        requests_per_second: Answers a second since the batcher was entered.
        batches: Calls of `fn`.
        mean_batch_size: The mean number of samples in a call of `fn`.
        retries: Parts of failed batches that were tried again.
        transform: The time of a request's transform, including its wait for a thread.
        wait: The time from the transform's end to the call of `fn`, for a batch's oldest sample.
        collate: The time to collate a batch.
        fn: The time of a call of `fn`.
        busy: The share of the time that `fn` was running, out of `concurrency` calls.
        max_batch_size: The batcher's setting.
        max_wait: The batcher's setting.
    """

    answered: int
    failed: int
    cancelled: int
    overloaded: int
    late: int
    pending: int
    requests_per_second: float
    batches: int
    mean_batch_size: float
    retries: int
    transform: Percentiles
    wait: Percentiles
    collate: Percentiles
    fn: Percentiles
    busy: float
    max_batch_size: int
    max_wait: float

    @property
    def diagnosis(self) -> str:
        """One sentence: the bottleneck, and the setting that would help."""
        filled = self.mean_batch_size / self.max_batch_size
        fn = max(self.fn.mean, _NEGLIGIBLE)
        if not self.batches:
            return "fn has not finished a batch yet."
        if self.retries > self.batches / 4 and self.failed > self.answered + self.late:
            return "Most requests fail: read their errors, since fn or its backend may be down."
        if self.retries > self.batches / 4:
            return (
                "Bad requests make batches run again in parts: reject them in the transform, "
                "where they cost the others nothing."
            )
        if self.transform.mean > self.wait.mean + fn:
            return (
                "The transform is the bottleneck: make it cheaper, or give the service more CPUs."
            )
        if self.collate.mean > fn:
            return "Collating takes longer than fn: submit smaller samples, or change collate_fn."
        if filled < 0.75 and self.max_wait > fn and self.wait.p50 < self.max_wait + 2 * fn:
            return "Requests mostly wait for batches that do not fill: lower max_wait."
        # Larger batches and a longer queue would both make answers later still.
        out_of_time = self.late + self.cancelled > self.answered / 50
        has_queue = self.wait.p50 > fn / 4 or self.busy > 0.5 or self.late
        if (out_of_time and has_queue) or (self.overloaded and (self.busy > 0.9 or filled >= 0.75)):
            return (
                "More requests arrive than can be answered in time: make fn quicker, or add "
                "replicas and set concurrency."
            )
        if self.wait.p50 > 1.5 * fn + self.collate.mean + self.max_wait:
            if filled >= 0.75:
                return "fn is the bottleneck and its batches are full: raise max_batch_size."
            return (
                "Requests queue although batches are small: give the samples one shape and dtype "
                "in the transform, and keep blocking code off the event loop."
            )
        if self.overloaded:
            return "Bursts are refused although fn keeps up: raise max_pending."
        return "The batcher keeps up: requests hardly queue."

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = [
            ("answered", f"{self.answered:,} ({self.requests_per_second:,.1f}/s)"),
            ("failed", f"{self.failed:,}, and {self.cancelled:,} cancelled"),
            ("late", f"{self.late:,}"),
            ("pending", f"{self.pending:,}, and {self.overloaded:,} refused"),
            ("batches", f"{self.batches:,} of mean size {self.mean_batch_size:.1f}"),
            ("retries", f"{self.retries:,}"),
            ("transform", self.transform),
            ("wait", self.wait),
            ("collate", self.collate),
            ("fn", f"{self.fn}  (busy {self.busy:.0%})"),
        ]
        return f"{table(rows)}\n{self.diagnosis}"


class Counters:
    """The running totals behind `BatcherStats`, each of which also goes to the user's hook."""

    def __init__(self, on_metric: Callable[[str, float], object] | None) -> None:
        self.answered = self.late = 0
        self._on_metric = on_metric
        self._unanswered = {"failed": 0, "cancelled": 0, "overloaded": 0}
        self._transform, self._collate = Timings(), Timings()
        self._wait, self._fn = Timings(), Timings()
        self._batches = self._samples = self._retries = 0
        self._busy = 0.0
        self._start = perf_counter()
        self._hook_has_failed = False

    def report(self, name: str, value: float) -> None:
        if self._on_metric:
            try:
                self._on_metric(name, value)
            except Exception:  # no request may suffer for it, and no log be flooded
                if not self._hook_has_failed:
                    logging.getLogger("asyncloader").exception("on_metric failed for %r", name)
                self._hook_has_failed = True

    def count_error(self, error: BaseException, seconds: float) -> None:
        outcome = "failed"
        if isinstance(error, CancelledError):
            outcome = "cancelled"
        elif isinstance(error, Overloaded):
            outcome = "overloaded"
        self._unanswered[outcome] += 1
        self.late += isinstance(error, TooLate)
        self.report(outcome, seconds)

    def count_transform(self, seconds: float) -> None:
        self._transform.add(seconds)
        self.report("transform", seconds)

    def count_collate(self, seconds: float) -> None:
        self._collate.add(seconds)
        self.report("collate", seconds)

    def count_retry(self, samples: int) -> None:
        self._retries += 1
        self.report("retry_size", samples)

    def count_call(self, samples: int, waited: float, seconds: float) -> None:
        self._batches += 1
        self._samples += samples
        self._busy += seconds
        self._wait.add(waited)
        self._fn.add(seconds)
        if self._on_metric:
            self.report("batch_size", samples)
            self.report("wait", waited)
            self.report("fn", seconds)

    def freeze(
        self, pending: int, max_batch_size: int, max_wait: float, concurrency: int
    ) -> BatcherStats:
        elapsed = perf_counter() - self._start or math.inf
        return BatcherStats(
            answered=self.answered,
            **self._unanswered,
            late=self.late,
            pending=pending,
            requests_per_second=self.answered / elapsed,
            batches=self._batches,
            mean_batch_size=self._samples / max(self._batches, 1),
            retries=self._retries,
            transform=self._transform.percentiles(),
            wait=self._wait.percentiles(),
            collate=self._collate.percentiles(),
            fn=self._fn.percentiles(),
            busy=self._busy / elapsed / concurrency,
            max_batch_size=max_batch_size,
            max_wait=max_wait,
        )
