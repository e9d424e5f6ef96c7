"""What storage must know of the epoch that it reads for, to judge how long a host is worth."""

import asyncio
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping

MOST_OF_THE_DATASET = 0.5
"""A host with a larger share is the main one."""

MOST_HELD_UP = 2048
"""How many reads may wait for slow hosts on top of the usual concurrency."""

_MOST_COUNTED_HOSTS = 4096
_SOONEST_HELD_UP = 0.1
_HELD_UP_AFTER = 4  # times the usual read


class EpochReads:
    """Shared by the remote reads of one engine. A host is named by its URIs' root.

    Args:
        skips: Whether a failed sample is skipped or replaced rather than raised.
        listed_shares: Gives each host's share of the dataset, if the dataset has a list of URIs.
    """

    def __init__(
        self, skips: bool = False, listed_shares: Callable[[], Mapping[str, float]] = dict
    ) -> None:
        self.skips = skips
        self.usual_seconds = 0.0
        """What a good read has lately taken; 0 until there has been one."""
        self.held_up: Counter[Hashable] = Counter()
        """The samples whose own code is waiting for a slow host, and with how many reads."""
        self._listed_shares = functools.cache(listed_shares)
        self._counts: dict[str, int] = {}
        self._total = 0

    def count(self, root: str) -> None:
        counts = self._counts
        counts[root] = counts.get(root, 0) + 1
        self._total += 1
        if len(counts) > _MOST_COUNTED_HOSTS:
            self._counts = dict(Counter(counts).most_common(_MOST_COUNTED_HOSTS // 4))

    def succeeded(self, seconds: float) -> None:
        usual = self.usual_seconds or seconds
        self.usual_seconds = usual + (seconds - usual) / 32

    def has_links(self) -> bool:
        return bool(self._total or self._listed_shares())

    def has_many_hosts(self) -> bool:
        return len(self._counts) > 1

    def share_of(self, root: str) -> float:
        """Of the dataset, if that is known, and else of the reads so far."""
        listed = self._listed_shares()
        # A host that the list's sample missed is small, even if the first rows are all its own.
        total = max(self._total, _MOST_COUNTED_HOSTS if listed else 1)
        return listed.get(root) or self._counts.get(root, 0) / total


class SlowReadWatch:
    """Lists `sample` in `reads.held_up` while its read of one of many hosts is overdue.

    The engine then starts another sample, so that a few bad hosts cannot take all its places.
    """

    def __init__(self, reads: EpochReads, sample: Hashable, root: str) -> None:
        self._reads, self._sample, self._root = reads, sample, root
        self._is_listed = False

    def __enter__(self) -> None:
        seconds = max(_HELD_UP_AFTER * self._reads.usual_seconds, _SOONEST_HELD_UP)
        self._timer = asyncio.get_running_loop().call_later(seconds, self._on_overdue)

    def _on_overdue(self) -> None:
        reads = self._reads
        # While no host has answered, it may be our own network that is slow.
        if reads.usual_seconds and reads.share_of(self._root) <= MOST_OF_THE_DATASET:
            self._is_listed = True
            reads.held_up[self._sample] += 1
        else:
            self.__enter__()

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._is_listed:
            held_up = self._reads.held_up
            held_up[self._sample] -= 1
            if not held_up[self._sample]:
                del held_up[self._sample]
