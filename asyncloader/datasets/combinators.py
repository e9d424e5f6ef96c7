"""Datasets that are made of other datasets."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from asyncloader.collate.nesting import members_of
from asyncloader.datasets.base import ReadyDataset, T_co
from asyncloader.datasets.combined import OneOf, Remapped, Stacked
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.plan import is_stream
from asyncloader.datasets.user import recipe_for
from asyncloader.runtime.indices import index_array


class Subset(ReadyDataset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[Any] | NDArray[Any]) -> None:
        self.dataset = dataset
        self.indices = indices

    @property
    def indices(self) -> Any:
        # A split's indices are a list, as in torch, once someone asks: an array is smaller.
        if self._listed_on_demand:
            self.indices = self._indices.tolist()
        return self._indices

    @indices.setter
    def indices(self, indices: Any) -> None:
        self._indices = index_array(indices) if hasattr(indices, "dtype") else indices
        self._listed_on_demand = False

    def __len__(self) -> int:
        return len(self._indices)

    def __getattr__(self, name: str) -> Any:
        if name == "classes":
            return self.dataset.classes
        return super().__getattribute__(name)

    def _recipe(self, fused: bool) -> Recipe:
        return Remapped(recipe_for(self.dataset, fused), self._indices)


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


class StackDataset(ReadyDataset[Any]):
    """Sample `i` is a tuple of each dataset's sample `i`, or a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset takes datasets either all by position or all by name")
        self.datasets: Any = args or kwargs
        lengths = list(map(len, members_of(self.datasets)))
        if len(set(lengths)) > 1:
            raise ValueError(f"StackDataset needs datasets of one length, not {lengths}")

    def __len__(self) -> int:
        return len(members_of(self.datasets)[0])

    def _recipe(self, fused: bool) -> Recipe:
        members = [recipe_for(dataset, fused) for dataset in members_of(self.datasets)]
        return Stacked(members, self.datasets)
