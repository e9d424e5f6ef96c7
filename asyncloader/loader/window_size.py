"""How many batches may be under way or waiting."""

from dataclasses import dataclass

from asyncloader.runtime.cpus import usable_cpus

_BUDGET_BYTES = 1 << 30
_LEAST_BATCHES = 2
_USUAL_BATCHES = 4
_ROUNDS_AHEAD = 8  # reads go on at full concurrency while the oldest waits a few round trips
_AHEAD_OF_SLOW_HOSTS = 32_768
_FIRST_FROM_MANY_HOSTS = 512  # so that the worst hosts are found together, and not in turn
_SMALL_AHEAD = 128  # small samples take less time than waking a thread does
_SMALL_BYTES = 1 << 20


@dataclass(frozen=True)
class WindowSize:
    prefetch_factor: int | None
    promised_reads: int
    """The reads that each engine must be able to have in flight, whatever their size."""
    engines: int
    has_many_hosts: bool = False
    """Now and then the oldest batch waits for seconds, until one of its hosts is given up."""

    def capacity(self, batch_size: int, batch_bytes: int | None, concurrency: int) -> int:
        """The bound, given a recent batch's size and what an engine could work on at once."""
        least = max(
            self.prefetch_factor or _LEAST_BATCHES, _spanned(self.promised_reads, batch_size)
        )
        useful = _spanned(concurrency, batch_size)
        if batch_bytes is None:
            first = min(useful, _USUAL_BATCHES)
            if self.has_many_hosts and self.prefetch_factor is None:
                first = max(first, _FIRST_FROM_MANY_HOSTS // (batch_size * self.engines))
            return max(least, first) * self.engines
        if self.prefetch_factor is None:
            ahead = max(_ROUNDS_AHEAD * concurrency, 16 * usable_cpus() // self.engines)
            if _SMALL_AHEAD * batch_bytes <= _SMALL_BYTES * batch_size:
                ahead = max(ahead, _SMALL_AHEAD)
            if self.has_many_hosts:
                ahead = max(ahead, _AHEAD_OF_SLOW_HOSTS // self.engines)
            useful = max(_USUAL_BATCHES, _spanned(ahead, batch_size))
        return max(least * self.engines, min(useful * self.engines, _BUDGET_BYTES // batch_bytes))


def _spanned(samples: int, batch_size: int) -> int:
    """The most batches that this many consecutive samples can touch."""
    return -(-(samples - 1) // batch_size) + 1
