"""The requests that wait for a batch, in groups that may share one."""

import math
from collections import deque
from collections.abc import Hashable
from itertools import repeat

from numpy import ndarray

from asyncloader.collate import stacking_key
from asyncloader.serving.requests import Request

_WIDEST_COST_RATIO = 1.5


class Group:
    """Requests of one shape and of like cost, oldest first."""

    __slots__ = ("batch_size", "highest_cost", "key", "lowest_cost", "requests")

    def __init__(self, key: Hashable, cost: float, batch_size: int) -> None:
        self.key = key
        self.requests: deque[Request] = deque()
        self.lowest_cost = self.highest_cost = cost
        self.batch_size = batch_size
        """The most of them that the settings allow in a batch."""

    def would_take(self, cost: float) -> bool:
        return max(self.highest_cost, cost) <= min(self.lowest_cost, cost) * _WIDEST_COST_RATIO


class WaitingRoom:
    """With `alike_only`, only samples that stack share a group."""

    def __init__(self, max_batch_size: int, max_batch_cost: float, *, alike_only: bool) -> None:
        self._max_batch_size = max_batch_size
        self._max_batch_cost = max_batch_cost
        self._alike_only = alike_only
        self.groups: dict[Hashable, Group] = {}

    def __len__(self) -> int:
        return sum(len(group.requests) for group in self.groups.values())

    def add(self, request: Request, cost: float | None = None) -> bool:
        """Returns whether this request begins a group or fills a batch."""
        key: Hashable = None
        if self._alike_only:
            sample = request.sample
            # The common case is spelled out because it is several times quicker.
            key = (sample.shape, sample.dtype) if type(sample) is ndarray else stacking_key(sample)
        if cost is not None:
            group = self._group_by_cost(key, cost)
        elif (found := self.groups.get(key)) is not None:
            group = found
        else:
            group = self.groups[key] = Group(key, 1, self._max_batch_size)
        group.requests.append(request)
        request.group = group
        count = len(group.requests)
        return count == 1 or count % group.batch_size == 0

    def discard(self, request: Request) -> None:
        group = request.group
        if group and request in group.requests:
            group.requests.remove(request)
            if not group.requests:
                del self.groups[group.key]

    def take(self, group: Group, count: int) -> list[Request]:
        """Remove the oldest requests of a group."""
        requests = list(map(deque.popleft, repeat(group.requests, count)))
        if not group.requests:
            del self.groups[group.key]
        return requests

    def is_crowded(self) -> bool:
        """Whether there is a batch's worth of requests, in one group or in several."""
        return len(self) >= self._max_batch_size or any(
            len(group.requests) >= group.batch_size for group in self.groups.values()
        )

    def batch_size_at(self, cost: float) -> int:
        return min(self._max_batch_size, how_many_fit(cost, self._max_batch_cost))

    def _group_by_cost(self, shape: Hashable, cost: float) -> Group:
        """Ranges of cost follow the requests, since fixed ones would part close neighbours."""
        for group in self.groups.values():
            if group.would_take(cost) and group.key[0] == shape:  # type: ignore[index]
                group.lowest_cost = min(group.lowest_cost, cost)
                group.highest_cost = max(group.highest_cost, cost)
                group.batch_size = self.batch_size_at(group.highest_cost)
                return group
        key = shape, cost
        group = self.groups[key] = Group(key, cost, self.batch_size_at(cost))
        return group


def how_many_fit(cost: float, budget: float) -> int:
    """At least one, since a request above the budget runs alone."""
    return max(1, int(budget // cost)) if cost and budget < math.inf else 1 << 62
