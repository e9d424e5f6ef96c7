"""The requests that wait for a batch."""

import asyncio
import math
from collections import deque
from collections.abc import Hashable, Iterable
from itertools import islice
from time import perf_counter
from typing import Any

from numpy import ndarray

from asyncloader.collate import stacking_key

Answer = asyncio.Future[Any]


class Requests(dict[Answer, Any]):
    """Samples by where their answer goes, oldest first."""

    __slots__ = ("since",)

    def __init__(self, since: float, items: Iterable[tuple[Answer, Any]] = ()) -> None:
        super().__init__(items)
        self.since = since
        """When the first of them began to wait."""


class WaitingRoom:
    """Fills batches as requests arrive. With `alike_only`, only samples that stack share one."""

    def __init__(self, max_batch_size: int, *, alike_only: bool) -> None:
        self._size = max_batch_size
        self._alike_only = alike_only
        self._lines: dict[Hashable, deque[Requests]] = {}

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, answer: Answer, sample: Any) -> bool:
        """Returns whether this request begins or fills a batch."""
        key: Hashable = None
        if self._alike_only:
            # The common case is spelled out because it is several times quicker.
            key = (sample.shape, sample.dtype) if type(sample) is ndarray else stacking_key(sample)
        line = self._lines.get(key)
        if line is None:
            line = self._lines[key] = deque()
        elif (room := self._size - len(last := line[-1])) > 0:
            last[answer] = sample
            return room == 1
        line.append(Requests(perf_counter(), [(answer, sample)]))
        return True

    def discard(self, answer: Answer) -> None:
        for key, line in self._lines.items():
            for place, requests in enumerate(line):
                if answer in requests:
                    del requests[answer]
                    if not requests:
                        self._remove(key, place)
                    return

    def has_full(self) -> bool:
        return any(len(line) > 1 or len(line[0]) == self._size for line in self._lines.values())

    def oldest(self) -> float:
        """When the oldest batch began to wait."""
        return min((line[0].since for line in self._lines.values()), default=math.inf)

    def take(self, max_wait: float, *, only_full: bool) -> Requests | None:
        """The oldest batch that is full or has waited for `max_wait`.

        With `only_full`, a partial batch stays to grow, and nothing overtakes it.
        """
        due = perf_counter() - max_wait
        chosen, chosen_key = None, None
        for key, line in self._lines.items():
            first = line[0]
            while len(line) > 1 and (room := self._size - len(first)):  # left by cancellations
                first.update({a: line[1].pop(a) for a in list(islice(line[1], room))})
                if not line[1]:
                    del line[1]
            ready = first.since <= due or len(first) == self._size
            if ready and (chosen is None or first.since < chosen.since):
                chosen, chosen_key = first, key
        if chosen is None or (only_full and len(chosen) < self._size):
            return None
        self._remove(chosen_key, 0)
        return chosen

    def _remove(self, key: Hashable, place: int) -> None:
        del self._lines[key][place]
        if not self._lines[key]:
            del self._lines[key]
