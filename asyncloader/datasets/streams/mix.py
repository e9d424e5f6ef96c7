"""Several streams, drawn from at random by weight."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np

from asyncloader.datasets.combined import Numbered
from asyncloader.datasets.recipe import Recipe, as_list
from asyncloader.datasets.streams.composite import Composite, open_cursor
from asyncloader.datasets.streams.cursor import Cursor, Needed, Saved, reduced, saved_count
from asyncloader.datasets.streams.plan import StreamPlan, Unchanged, is_stream, member_plan
from asyncloader.datasets.streams.source import Pass
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.tasks import TaskHost
from asyncloader.samplers.orders import random_fractions

Until = Literal["all", "first"]

_BLOCK = 1024
"""Draws are made this many at a time, among the members that are left. Saved states rely on it."""

_DEVIATIONS = 9
"""By Chernoff's bound, draws fall this far short of their mean less than once in 10^17 times."""


def mixed(streams: Iterable[Any], weights: Iterable[float] | None, until: Until) -> StreamPlan:
    if isinstance(streams, Mapping | set | frozenset) or hasattr(streams, "_plan"):
        raise TypeError(f"streams must be a list of streams, not a {type(streams).__name__}")
    streams = list(streams)
    for stream in streams:
        if not (is_stream(stream) or type(stream) in (list, tuple, range)):
            raise TypeError(
                f"mix takes streams, which {type(stream).__name__} is not; mix indexed datasets "
                "with ConcatDataset and WeightedRandomSampler"
            )
    if not streams:
        raise ValueError("streams is empty")
    if until not in ("all", "first"):
        raise ValueError(f'until must be "all" or "first", not {until!r}')
    weights = _checked_weights(weights, len(streams))
    used = [number for number, weight in enumerate(weights) if weight]
    members = [member_plan(streams[number]) for number in used]
    return Mixed(members, [weights[number] for number in used], until, used).plan()


def _checked_weights(weights: Iterable[float] | None, count: int) -> list[float]:
    if isinstance(weights, Mapping | set | frozenset):
        raise TypeError(f"weights must be a list of numbers, not a {type(weights).__name__}")
    given = [1.0] * count if weights is None else as_list(weights)  # type: ignore[arg-type]
    if len(given) != count:
        raise ValueError(f"there are {len(given)} weights for {count} streams")
    are_numbers = all(isinstance(weight, Real) and float(weight) >= 0 for weight in given)
    if not (are_numbers and 0 < sum(given) < math.inf):
        raise ValueError(f"weights must be finite, at least 0 and not all 0, unlike {given!r:.200}")
    return list(map(float, given))


class Mixed(Composite):
    def __init__(
        self, members: Sequence[StreamPlan], weights: list[float], until: Until, places: list[int]
    ) -> None:
        super().__init__(members)
        self.weights, self.until = weights, until
        self._places = places  # among the streams that were given, of which some had no weight
        self.numbers_records = not all(member.gives_samples for member in members)
        """Whether a record must say which member's recipe is to load it."""

    def outline(self, name: Callable[[Any], str]) -> str:
        members = ", ".join(member.outline(name) for member in self._members)
        return f"mix([{members}], {self.weights}, until={self.until!r})"

    def cursor(self, this_pass: Pass, saved: Saved) -> Cursor:
        return _MixCursor(self, this_pass, saved)

    def shares(self, rank: int, world_size: int) -> list[StreamPlan]:
        """Starting each member's deal at another rank keeps the shares even."""
        members = enumerate(self._members)
        return [plan.shard((rank + number) % world_size, world_size) for number, plan in members]

    def _length(self, rank: int, world_size: int) -> int:
        if self.until == "first":
            raise TypeError('the length of a mix with until="first" is not known')
        return sum(share.length() for share in self.shares(rank, world_size))

    def _cuts_members(self) -> bool:
        return self.until == "first" and len(self._members) > 1

    def _shuffled_inside(self, buffer_size: int) -> "Mixed":
        """Each member gets the part of the buffer that its records would fill."""
        sizes = [math.ceil(weight / sum(self.weights) * buffer_size) for weight in self.weights]
        members = list(map(StreamPlan.shuffle, self._members, sizes))
        return Mixed(members, self.weights, self.until, self._places)

    def _recipe(self, fused: bool) -> Recipe:
        if self.numbers_records:
            return Numbered([member.recipe(fused) for member in self._members], self._places)
        return Unchanged()


class _MixCursor(Cursor):
    """Each draw depends on its position alone, so how many are taken at once changes nothing."""

    def __init__(self, source: Mixed, this_pass: Pass, saved: Saved) -> None:
        shares = source.shares(this_pass.rank, this_pass.world_size)
        self._source = source
        # Ranks draw differently, so that a step is not the same mixture on all of them.
        self._seed = derive_seed("mix", this_pass.seed, *(share.rank for share in shares))
        self._position = saved_count(saved, "draws")
        self._ended = _saved_members(saved, "ended", len(shares))
        self._left_out = _saved_members(saved, "left_out", len(shares))
        """Those that had ended when the block of draws began."""
        states = saved.get("members", [{}] * len(shares))
        if not (isinstance(states, list) and len(states) == len(shares)):
            raise ValueError("the state is damaged: it does not have one place for each stream")
        self._cursors = [
            open_cursor(share, this_pass._replace(seed=derive_seed(this_pass.seed, number)), state)
            for number, (share, state) in enumerate(zip(shares, states, strict=True))
        ]
        self._draws: list[int] = []
        self._is_resumed = bool(saved)
        # A source that goes on in the next epoch must give nothing for draws after the stop.
        is_exact = source._cuts_members() and any(share.may_go_on() for share in shares)
        self._most_draws = 1 if is_exact else _BLOCK

    async def take(self, count: int, host: TaskHost | None, needed: Needed) -> list[Any]:
        if self._is_resumed:  # also a member that is not drawn again goes on in the next epoch
            self._is_resumed = False
            for cursor in self._cursors:
                await cursor.take(0, host, None)
        records: list[Any] = []
        last = 1 if self._source.until == "first" else len(self._cursors)
        while len(records) < count and len(self._ended) < last:
            start = self._position % _BLOCK
            if not (start and self._draws):
                self._left_out = self._left_out if start else set(self._ended)
                self._draws = self._draw_block()
            draws = self._draws[start : start + min(count - len(records), self._most_draws)]
            records += await self._take_drawn(draws, host, reduced(needed, len(records)))
            self._position += len(draws)
        return records

    def state_dict(self) -> dict[str, Any]:
        return {
            "draws": self._position,
            "ended": sorted(self._ended),
            "left_out": sorted(self._left_out),
            "members": [cursor.state_dict() for cursor in self._cursors],
        }

    async def release(self) -> None:
        for cursor in self._cursors:
            await cursor.release()

    def _draw_block(self) -> list[int]:
        left = np.array(sorted(set(range(len(self._cursors))) - self._left_out))
        bounds = np.cumsum(np.take(self._source.weights, left))
        first = self._position - self._position % _BLOCK
        fractions = random_fractions(np.arange(first, first + _BLOCK), self._seed)
        return as_list(left[np.searchsorted(bounds[:-1], fractions * bounds[-1])])

    def _needed_from(self, number: int, needed: Callable[[], int]) -> int:
        """Only this block's draws are known, since a member that ends changes the later ones."""
        start, count, weights = self._position % _BLOCK, needed(), self._source.weights
        known = self._draws[start : start + count]
        mean = (count - len(known)) * weights[number] / sum(weights)
        return known.count(number) + max(0, int(mean - _DEVIATIONS * math.sqrt(mean)))

    async def _take_drawn(
        self, draws: list[int], host: TaskHost | None, needed: Needed
    ) -> list[Any]:
        taken, short = {}, {}
        for number, wanted in Counter(draws).items():
            cursor = self._cursors[number]
            own = functools.partial(self._needed_from, number, needed) if needed else None
            records = [] if number in self._ended else await cursor.take(wanted, host, own)
            taken[number] = iter(records)
            if len(records) < wanted:
                short[number] = len(records)
        if short:
            self._ended.update(short)
            draws = _served(draws, short, stop=self._source.until == "first")
            if self._source.until == "first":
                await self.release()
        records = [next(taken[number]) for number in draws]
        return list(zip(draws, records, strict=True)) if self._source.numbers_records else records


def _served(draws: list[int], left: dict[int, int], stop: bool) -> list[int]:
    """The draws that have a record, when some members have only so many `left`."""
    served = []
    for number in draws:
        if left.get(number) != 0:
            served.append(number)
            if number in left:
                left[number] -= 1
        elif stop:
            break
    return served


def _saved_members(saved: Saved, name: str, count: int) -> set[int]:
    numbers = saved.get(name, [])
    if not (isinstance(numbers, list) and all(number in range(count) for number in numbers)):
        raise ValueError(f"the state is damaged: a mix's {name!r} does not name its streams")
    return set(numbers)
