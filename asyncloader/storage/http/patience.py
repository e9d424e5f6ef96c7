"""One read's tries so far, and how long a failing host is worth to it.

Waiting costs the whole loader its time, and giving up costs the host's rows. So where rows may be
skipped, a host is waited for in proportion to its share of the dataset.
"""

import math

from asyncloader.runtime.epoch_reads import MOST_OF_THE_DATASET, EpochReads
from asyncloader.runtime.sample import ReadCounters, current_sample
from asyncloader.storage.http.health import Health
from asyncloader.storage.http.retries import LONGEST_RETRY_AFTER

LONGEST_OUTAGE = 150.0
SHORTEST_PATIENCE = 3.0

_SECONDS_FOR_WHOLE_DATASET = 300.0
_SECONDS_IF_NEVER_ANSWERED = 60.0
_RATE_LIMIT_WINDOW = 75.0  # limits are often counted by the minute


class Read:
    """`root` names the host that was asked first, whose share also holds where it redirects."""

    tries = 0
    """The failed ones. `failures` leaves out those that were not this file's fault."""
    failures = stalls = 0
    seconds = 0.0
    """Spent on the counted failures, and on the pauses after them."""
    has_had_spare_try = False
    failed_at = counted_since = -math.inf

    def __init__(self, uri: str, root: str) -> None:
        self.uri, self.root = uri, root
        self.epoch: EpochReads | None
        if batch := current_sample.get().batch:
            self.counters, self.epoch = batch.counters, batch.reads
            batch.reads.count(root)
        else:
            self.counters, self.epoch = ReadCounters(), None

    def share(self) -> float:
        return self.epoch.share_of(self.root) if self.epoch else 1.0

    def is_from_main_host(self) -> bool:
        return self.share() > MOST_OF_THE_DATASET

    def is_dispensable(self) -> bool:
        """Whether the loader would rather go on without it than wait for long."""
        return bool(self.epoch and self.epoch.skips) and not self.is_from_main_host()

    def longest_silence(self, health: Health) -> float:
        """How long to go on without an answer. Infinite unless it is dispensable."""
        # While no host has answered, it may be our own network that is slow.
        if not (self.epoch and self.epoch.usual_seconds and self.is_dispensable()):
            return math.inf
        whole = _SECONDS_FOR_WHOLE_DATASET if health.good_url else _SECONDS_IF_NEVER_ANSWERED
        return max(self.share() * whole, self.time_to_answer(health))

    def time_to_answer(self, health: Health) -> float:
        """Ample for a host that is working."""
        usual = self.epoch.usual_seconds if self.epoch else 0.0
        return max(SHORTEST_PATIENCE, 10 * usual, 3 * health.slowest)

    def patience(self, health: Health) -> float | None:
        """For how long a host may fail. None leaves it to this read's own retries."""
        reply = health.last_failure
        if not (self.epoch and reply):
            return None
        announced = reply.retry_after if reply.retry_after <= LONGEST_RETRY_AFTER else 0
        if not self.is_dispensable():
            return LONGEST_OUTAGE + announced if health.good_url else None
        if (seconds := self.longest_silence(health)) == math.inf:
            return None
        if health.good_url and reply.status == 429:
            return max(seconds, _RATE_LIMIT_WINDOW) + announced
        return seconds
