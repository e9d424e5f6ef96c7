"""How many reads to have in flight.

By Little's law, a rate of reads needs `rate * latency` of them in flight. The concurrency is a few
times that, taking the latency of an unloaded server. So it multiplies for as long as the rate
follows, and stops once anything else is the limit: the link, the server, decoding or the consumer.

A queue of our own, as at a busy CPU, can hide that latency from the first read on. So while reads
queue, the concurrency now and then dips below what the rate needs, to see how quick they can be.
"""

import math

from asyncloader.storage.backend import FIRST_CONCURRENCY
from asyncloader.storage.budget import MOST_BYTES_IN_FLIGHT

_HEADROOM = 3.0
_LOWEST = 16
_LOWEST_THROTTLED = 4
_SHORTEST_ROUND = 0.1
_CAUTIOUS_GROWTH = 0.1
_DIP = 0.6
_DIP_ROUNDS = 2  # the first may see only reads that began before it
_QUEUED_ROUNDS_PER_DIP = 30
_ROUNDS_AFTER_OUTAGE = 2  # the one that spans it, and the one in which the waiting reads are sent
_TOLERATED_REFUSALS = 0.03  # a busy service refuses a few requests at any load
_MANY_REFUSALS = 0.2  # fewer show a flaky server, which gains nothing from the lowest values


class ConcurrencyTuner:
    """Tunes `value` once a round, from the reads that ended in it."""

    def __init__(self, limit: int, timeout: float, now: float) -> None:
        self.value = min(FIRST_CONCURRENCY, limit)
        self.limit = limit
        self._timeout = timeout
        self._unloaded = math.inf
        self._growth = _HEADROOM - 1
        self._before_refusals = self.value
        self._outage = False
        self._before_shrinking: tuple[int, float] | None = None
        self._dip_rounds, self._rounds_to_dip = 0, 1
        self._held_rounds = 0
        self._start_round(now, _SHORTEST_ROUND)

    def _start_round(self, now: float, length: float) -> None:
        self._started, self._ends = now, now + length
        self._reads = self._refusals = self._bytes = 0
        self._seconds = 0.0

    def succeeded(self, now: float, seconds: float, size: int) -> None:
        self._reads += 1
        self._seconds += seconds
        self._bytes += size
        if now >= self._ends:
            self._tune(now)

    def refused(self, now: float) -> None:
        """The server asked us to slow down, or a read ran out of time."""
        self._refusals += 1
        if now >= self._ends:
            self._tune(now)

    def hold(self) -> None:
        """Reads have waited out an outage, so a low rate is no reason to narrow just now."""
        self._held_rounds = _ROUNDS_AFTER_OUTAGE

    def _tune(self, now: float) -> None:
        ended = self._reads + self._refusals
        if ended < min(self.value, FIRST_CONCURRENCY) and self._bytes < MOST_BYTES_IN_FLIGHT / 4:
            return  # too few to judge by
        latency = self._seconds / max(self._reads, 1)
        rate = self._reads / (now - self._started)
        wanted = self._for_rate(rate, latency) if self._reads else self.value
        if self._held_rounds:
            self._held_rounds, wanted = self._held_rounds - 1, max(wanted, self.value)
        if (refused := self._refusals / ended) > _TOLERATED_REFUSALS:
            factor = max(0.5, 1 + _TOLERATED_REFUSALS - refused)
            least = _LOWEST_THROTTLED if refused > _MANY_REFUSALS else min(self.value, _LOWEST)
            wanted = max(min(wanted, self.value * factor), least)
            self._growth = _CAUTIOUS_GROWTH
            self._outage |= not self._reads
        elif self._outage:  # a server that served nothing at all said little about our load
            wanted = max(self._before_refusals / 2, self.value)
            self._before_refusals, self._outage = round(wanted), False
            self._growth = _HEADROOM - 1
        else:
            self._before_refusals = self.value
            wanted = min(wanted, math.ceil(self.value * (1 + self._growth)))
            self._growth = min(self._growth * 2, _HEADROOM - 1)
        if self._reads:
            wanted = min(wanted, MOST_BYTES_IN_FLIGHT * self._reads / max(self._bytes, 1))
        if latency > self._timeout / 4:  # on a slow link, reads must not starve each other
            wanted = min(wanted, max(self.value / 2, _LOWEST_THROTTLED))
        self.value = max(1, min(round(wanted), self.limit))
        self._start_round(now, max(latency, _SHORTEST_ROUND))

    def _for_rate(self, rate: float, latency: float) -> float:
        quicker = latency < 0.8 * self._unloaded
        self._unloaded = min(self._unloaded, latency)
        self._rounds_to_dip -= latency > 2 * self._unloaded
        if not self._rounds_to_dip or (self._dip_rounds and quicker):
            self._dip_rounds, self._rounds_to_dip = _DIP_ROUNDS, _QUEUED_ROUNDS_PER_DIP
            return max(_DIP * rate * self._unloaded, self.value / 5, _LOWEST)
        self._dip_rounds = max(self._dip_rounds - 1, 0)
        if self._dip_rounds:
            return self.value
        self._notice_slower_server(latency)
        return max(_HEADROOM * rate * self._unloaded, 0.7 * self.value, _LOWEST)

    def _notice_slower_server(self, latency: float) -> None:
        if latency <= _HEADROOM * self._unloaded:
            self._before_shrinking = None
            return
        concurrency, earlier = self._before_shrinking or (self.value, latency)
        self._before_shrinking = concurrency, earlier
        if self.value <= _LOWEST or (self.value <= concurrency / 2 and latency > 0.9 * earlier):
            self._unloaded = latency  # backing off did not help, so the queue is not ours
