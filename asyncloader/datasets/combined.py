"""Recipes that are made of other recipes. Each member's steps run where they would run alone."""

import bisect
import functools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from asyncloader.collate.nesting import rebuild
from asyncloader.datasets.recipe import Group, Recipe, Steps, WholeBatch, as_list
from asyncloader.runtime.indices import checksum, index_array
from asyncloader.runtime.steps import Step, Where
from asyncloader.storage.uris import redact


class Remapped(Recipe):
    """Loads `indices[i]` of another recipe for `i`. Only locating differs, so it is as fast."""

    def __init__(self, inner: Recipe, indices: Any) -> None:
        self.members = [inner]
        self._inner = inner
        self._indices = np.asarray(indices) if hasattr(indices, "dtype") else indices

    def plan(self, indices: Sequence[Any]) -> Sequence[Group]:
        return self._inner.plan(self._look_up(indices))

    def plan_whole(self, indices: Sequence[Any]) -> WholeBatch | None:
        if type(self._inner).plan_whole is Recipe.plan_whole:
            return None
        return self._inner.plan_whole(self._look_up(indices))

    def describe(self, index: Any) -> str:
        (inner,) = as_list(self._look_up([index]))
        return _joined(", ", f"index {inner!r} of the whole", self._inner.describe(inner))

    def fingerprint(self) -> str:
        return f"{self._inner.fingerprint()}[{checksum(index_array(self._indices))}]"

    def _look_up(self, indices: Any) -> Any:
        table = self._indices
        if not isinstance(table, np.ndarray):
            return [
                [table[i] for i in index] if isinstance(index, list) else table[index]
                for index in as_list(indices)
            ]
        if isinstance(indices, np.ndarray) and indices.dtype.kind in "iu":
            return table[indices]
        # An index may be a slice or a list, which stands for several.
        return [np.asarray(table[index]).tolist() for index in indices]


class OneOf(Recipe, ABC):
    """Each sample comes from one member."""

    def __init__(self, members: Sequence[Recipe]) -> None:
        self.members = members

    @abstractmethod
    def route(self, index: Any) -> tuple[int, Any]:
        """The member's number, and the index within it."""

    def plan(self, indices: Sequence[Any]) -> Sequence[Group]:
        wanted: dict[int, dict[int, Any]] = defaultdict(dict)
        for slot, (number, index) in enumerate(map(self.route, as_list(indices))):
            wanted[number][slot] = index
        groups = []
        for number, by_slot in wanted.items():
            slots = list(by_slot)
            for inner_slots, items, steps in self.members[number].plan(list(by_slot.values())):
                groups.append(Group([slots[slot] for slot in inner_slots], items, steps))
        return groups

    def describe(self, index: Any) -> str:
        number, inner = self.route(index)
        return _joined(", ", f"in member {number}", self.members[number].describe(inner))


class Numbered(OneOf):
    """For streams, whose records come as pairs of a member's number and its own record."""

    def __init__(self, members: Sequence[Recipe], numbers: Sequence[int] | None = None) -> None:
        super().__init__(members)
        self._numbers = numbers or range(len(members))  # as the user counts them

    def describe(self, index: Any) -> str:
        number, record = index
        origin = self.members[number].describe(record)
        if not origin and isinstance(record, str):
            origin = repr(redact(record)[:200])
        return _joined(", ", f"in member {self._numbers[number]}", origin)

    def route(self, index: Any) -> tuple[int, Any]:
        number, record = index
        return number, record


class Concatenated(OneOf):
    """The members' samples in turn. `ends` are their cumulative lengths."""

    def __init__(self, members: Sequence[Recipe], ends: list[int]) -> None:
        super().__init__(members)
        self._starts = [0, *ends]

    def route(self, index: Any) -> tuple[int, Any]:
        size = self._starts[-1]
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of range for {size} samples")
        number = bisect.bisect_right(self._starts, index % size) - 1
        return number, index % size - self._starts[number]


class Stacked(Recipe):
    """Each sample has a part from every member, in a container like `layout`."""

    def __init__(self, members: Sequence[Recipe], layout: Any) -> None:
        self.members = members
        self._assemble = Step(functools.partial(rebuild, layout), Where.INLINE)
        self._stacked: dict[tuple[Steps, ...], Steps] = {}

    def plan(self, indices: Sequence[Any]) -> Sequence[Group]:
        items: list[list[Any]] = [[] for _ in indices]
        steps: list[tuple[Steps, ...]] = [()] * len(indices)
        for member in self.members:
            for group in member.plan(indices):
                for slot, item in zip(group.slots, group.items, strict=True):
                    items[slot].append(item)
                    steps[slot] += (group.steps,)
        alike = defaultdict(list)
        for slot, members_steps in enumerate(steps):
            alike[members_steps].append(slot)
        return [
            Group(slots, [items[slot] for slot in slots], self._stack(members_steps))
            for members_steps, slots in alike.items()
        ]

    def plan_whole(self, indices: Sequence[Any]) -> WholeBatch | None:
        parts = []
        for member in self.members:
            if not ((part := member.plan_whole(indices)) and part.collates):
                return None
            parts.append(part)
        steps = self._stack(tuple(part.steps for part in parts))
        return WholeBatch([part.item for part in parts], steps, collates=True)

    def describe(self, index: Any) -> str:
        return _joined("; ", *(member.describe(index) for member in self.members))

    def _stack(self, members_steps: tuple[Steps, ...]) -> Steps:
        if members_steps not in self._stacked:
            reads, rest = list[Step](), list[Step]()
            for number, own in enumerate(members_steps):
                # All members' reads come first, so that the sample changes places only once.
                count = len(list(takewhile(lambda step: step.where.is_async, own)))
                reads += (step.on_part(number) for step in own[:count])
                rest += (step.on_part(number) for step in own[count:])
            self._stacked[members_steps] = (*reads, *rest, self._assemble)
        return self._stacked[members_steps]


def _joined(separator: str, *texts: str) -> str:
    return separator.join(filter(None, texts))
