"""What a batcher has done, and what holds it back."""

from dataclasses import dataclass
from time import perf_counter

from asyncloader.runtime.timing import Percentiles, Timings, table

_NEGLIGIBLE = 1e-3  # no step this short deserves advice, however quick `fn` is


@dataclass(frozen=True)
class BatcherStats:
    """Counts since the batcher was entered, and times in seconds over its latest work."""

    answered: int
    failed: int
    cancelled: int
    overloaded: int
    pending: int
    requests_per_second: float
    batches: int
    """Calls of `fn`."""
    mean_batch_size: float
    retries: int
    """Parts of failed batches that were tried again."""
    transform: Percentiles
    """For a request, including its wait for a thread."""
    wait: Percentiles
    """For the oldest sample of a batch, from the transform's end to the call of `fn`."""
    collate: Percentiles
    fn: Percentiles
    busy: float
    """The share of the time that `fn` was running."""
    max_batch_size: int
    max_wait: float

    @property
    def diagnosis(self) -> str:
        """One sentence: the bottleneck, and the setting that would help."""
        filled = self.mean_batch_size / self.max_batch_size
        fn = max(self.fn.mean, _NEGLIGIBLE)
        if not self.batches:
            return "fn has not finished a batch yet."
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
    """The running totals behind `BatcherStats`."""

    def __init__(self) -> None:
        self.answered = self.failed = self.cancelled = self.overloaded = self.retries = 0
        self.transform, self.collate = Timings(), Timings()
        self._wait, self._fn = Timings(), Timings()
        self._batches = self._samples = 0
        self._busy = 0.0
        self._start = perf_counter()

    def count_call(self, samples: int, waiting_since: float, start: float) -> float:
        """Note a call of `fn` that has just ended, and return how long it took."""
        seconds = perf_counter() - start
        self._batches += 1
        self._samples += samples
        self._busy += seconds
        self._wait.add(start - waiting_since)
        self._fn.add(seconds)
        return seconds

    def freeze(self, pending: int, max_batch_size: int, max_wait: float) -> BatcherStats:
        elapsed = perf_counter() - self._start
        return BatcherStats(
            answered=self.answered,
            failed=self.failed,
            cancelled=self.cancelled,
            overloaded=self.overloaded,
            pending=pending,
            requests_per_second=self.answered / elapsed,
            batches=self._batches,
            mean_batch_size=self._samples / max(self._batches, 1),
            retries=self.retries,
            transform=self.transform.percentiles(),
            wait=self._wait.percentiles(),
            collate=self.collate.percentiles(),
            fn=self._fn.percentiles(),
            busy=self._busy / elapsed,
            max_batch_size=max_batch_size,
            max_wait=max_wait,
        )
