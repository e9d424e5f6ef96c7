"""The requests that wait for a batch."""

import asyncio
import math
from collections.abc import Hashable
from itertools import islice
from time import perf_counter
from typing import Any

Requests = dict[asyncio.Future[Any], tuple[Any, float]]
"""Where each answer goes, with its sample and the time when that began to wait. Oldest first."""


class WaitingRoom:
    """Keeps requests in groups that can share a batch."""

    def __init__(self, max_batch_size: int) -> None:
        self._max_batch_size = max_batch_size
        self._groups: dict[Hashable, Requests] = {}

    def __len__(self) -> int:
        return len(self._groups)

    def add(self, answer: asyncio.Future[Any], sample: Any, key: Hashable) -> bool:
        """Returns whether this request fills a batch."""
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = {}
        group[answer] = sample, perf_counter()
        return len(group) == self._max_batch_size

    def discard(self, answer: asyncio.Future[Any]) -> None:
        for key, group in self._groups.items():
            if group.pop(answer, None):
                if not group:
                    del self._groups[key]
                return

    def oldest(self) -> float:
        """When the oldest request began to wait."""
        return min(map(since, self._groups.values()), default=math.inf)

    def take(self, max_wait: float, *, only_full: bool) -> Requests | None:
        """The next batch: the oldest that is full or has waited for `max_wait`.

        With `only_full`, a partial batch stays, and nothing overtakes it.
        """
        due = perf_counter() - max_wait
        size = self._max_batch_size
        chosen = None
        for key, group in self._groups.items():
            start = since(group)
            if (start <= due or len(group) >= size) and (chosen is None or start < chosen[0]):
                chosen = start, key, group
        if chosen is None:
            return None
        _, key, group = chosen
        if len(group) > size:
            return {answer: group.pop(answer) for answer in list(islice(group, size))}
        return None if only_full and len(group) < size else self._groups.pop(key)


def since(requests: Requests) -> float:
    return next(iter(requests.values()))[1]
