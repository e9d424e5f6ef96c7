"""How many batches may be under way or waiting."""

from dataclasses import dataclass

from asyncloader.runtime.cpus import usable_cpus

_BUDGET_BYTES = 1 << 30
_LEAST_BATCHES = 2
_USUAL_BATCHES = 4
_ROUNDS_AHEAD = 8  # reads go on at full concurrency while the oldest waits a few round trips
_SMALL_AHEAD = 128  # small samples take less time than waking a thread does
_SMALL_BYTES = 1 << 20


@dataclass(frozen=True)
class WindowSize:
    prefetch_factor: int | None
    promised_reads: int
    """The reads that each engine must be able to have in flight, whatever their size."""
    engines: int

    def capacity(self, batch_size: int, batch_bytes: int | None, concurrency: int) -> int:
        """The bound, given a recent batch's size and what an engine could work on at once."""
        least = max(
            self.prefetch_factor or _LEAST_BATCHES, _spanned(self.promised_reads, batch_size)
        )
        useful = _spanned(concurrency, batch_size)
        if batch_bytes is None:
            return max(least, min(useful, _USUAL_BATCHES)) * self.engines
        if self.prefetch_factor is None:
            ahead = max(_ROUNDS_AHEAD * concurrency, 16 * usable_cpus() // self.engines)
            if _SMALL_AHEAD * batch_bytes <= _SMALL_BYTES * batch_size:
                ahead = max(ahead, _SMALL_AHEAD)
            useful = max(_USUAL_BATCHES, _spanned(ahead, batch_size))
        return max(least * self.engines, min(useful * self.engines, _BUDGET_BYTES // batch_bytes))


def _spanned(samples: int, batch_size: int) -> int:
    """The most batches that this many consecutive samples can touch."""
    return -(-(samples - 1) // batch_size) + 1
