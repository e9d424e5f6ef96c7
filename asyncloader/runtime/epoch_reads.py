"""What storage must know of the epoch that it reads for, to judge how long a host is worth."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping

_MOST_COUNTED_HOSTS = 4096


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

    def share_of(self, root: str) -> float:
        """Of the dataset, if that is known, and else of the reads so far."""
        listed = self._listed_shares()
        # A host that the list's sample missed is small, even if the first rows are all its own.
        total = max(self._total, _MOST_COUNTED_HOSTS if listed else 1)
        return listed.get(root) or self._counts.get(root, 0) / total
