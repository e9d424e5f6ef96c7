"""Datasets end to end."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from asyncloader.datasets.base import ReadyDataset, T_co
from asyncloader.datasets.combined import OneOf
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.plan import is_stream
from asyncloader.datasets.user import recipe_for


class ConcatDataset(ReadyDataset[T_co]):
    """The samples of each dataset in turn. Members that have `classes` must have the same ones."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset needs at least one dataset")
        if any(map(is_stream, self.datasets)):
            raise TypeError("ConcatDataset cannot index a stream; use ChainDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))
        self.classes = _shared_classes(self.datasets)

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def _recipe(self, fused: bool) -> Recipe:
        members = [recipe_for(dataset, fused) for dataset in self.datasets]
        return _Concatenated(members, self.cumulative_sizes)


def _shared_classes(datasets: Sequence[Any]) -> list[Any] | None:
    named = [
        (number, list(dataset.classes))
        for number, dataset in enumerate(datasets)
        if isinstance(getattr(dataset, "classes", None), Iterable) and len(dataset.classes)
    ]
    for (number, classes), (other, others) in itertools.pairwise(named):
        for label, names in enumerate(itertools.zip_longest(classes, others)):
            if names[0] != names[1]:
                raise ValueError(
                    f"the members' classes differ: label {label} is {names[0]!r} in dataset "
                    f"{number} and {names[1]!r} in dataset {other}; build them with one classes="
                )
    return named[0][1] if named else None


class _Concatenated(OneOf):
    def __init__(self, members: Sequence[Recipe], ends: list[int]) -> None:
        super().__init__(members)
        self._starts = [0, *ends]

    def route(self, index: Any) -> tuple[int, Any]:
        size = self._starts[-1]
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of range for {size} samples")
        number = bisect.bisect_right(self._starts, index % size) - 1
        return number, index % size - self._starts[number]
