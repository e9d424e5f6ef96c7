"""Datasets that are made of other datasets."""

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asyncloader.collate.nesting import members_of
from asyncloader.datasets.base import ReadyDataset, T_co
from asyncloader.datasets.combined import Concatenated, Remapped, Stacked
from asyncloader.datasets.recipe import Extended, Recipe, as_list
from asyncloader.datasets.streams.plan import is_stream
from asyncloader.datasets.user import overrides_loading, recipe_for
from asyncloader.runtime.indices import index_array
from asyncloader.runtime.reprs import shown_dataset
from asyncloader.runtime.steps import foreign_step
from asyncloader.samplers.blocks import Blocks, blocks_of, joined_blocks

_TRANSFORMS = frozenset({"transform", "target_transform", "transforms"})


class _View(ReadyDataset[T_co]):
    """Loads through other datasets, so a transform that is set on it goes to copies of them."""

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass that loads in its own way may well apply a transform of its own.
        if name in _TRANSFORMS and not overrides_loading(type(self)):
            self._pass_on(lambda inner: _ready(inner, name)._with(name, value))
        else:
            super().__setattr__(name, value)

    def with_transform(self, transform: Callable[[Any], Any] | None) -> Self:
        if "transform" in vars(self):
            return super().with_transform(transform)
        other = copy.copy(self)
        other._pass_on(lambda inner: _ready(inner, "transform").with_transform(transform))
        return other

    def _with(self, name: str, transform: Any) -> Self:
        if name in vars(self):
            return super()._with(name, transform)
        other = copy.copy(self)
        other._pass_on(lambda inner: _ready(inner, name)._with(name, transform))
        return other

    def _pass_on(self, change: Callable[[Any], Any]) -> None:
        """Replace each inner dataset by a changed copy."""
        raise NotImplementedError


def _ready(dataset: Any, name: str) -> ReadyDataset[Any]:
    if not isinstance(dataset, ReadyDataset):
        raise TypeError(
            f"cannot give a {name} to a part of a {type(dataset).__name__}, which loads in its own "
            "way; use part.map(function)"
        )
    return dataset


class Subset(_View[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[Any] | NDArray[Any]) -> None:
        self.dataset = dataset
        self.indices = indices

    @property
    def indices(self) -> Any:
        """The position of each of these samples in `dataset`."""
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
        if name == "classes" or (name in _TRANSFORMS and not overrides_loading(type(self))):
            return getattr(self.dataset, name)
        if name == "targets":
            targets, indices = self.dataset.targets, index_array(self._indices)
            if len(targets) != len(self.dataset):
                raise AttributeError("the dataset's targets do not match its samples any more")
            if hasattr(targets, "dtype"):
                return targets[indices]
            return [targets[index] for index in indices.tolist()]
        return super().__getattribute__(name)

    def column(self, name: str | int) -> NDArray[Any]:
        """A column of the table, for these samples."""
        cells: NDArray[Any] = self.dataset.column(name)[index_array(self._indices)]
        return cells

    def _details(self) -> dict[str, Any]:
        return {"dataset": shown_dataset(self.dataset)}

    def _pass_on(self, change: Callable[[Any], Any]) -> None:
        self.dataset = change(self.dataset)

    def _recipe(self, fused: bool) -> Recipe:
        return Remapped(recipe_for(self.dataset, fused), self._indices)

    def _blocks(self) -> Blocks | None:
        whole = blocks_of(self.dataset)
        return whole.select(self._indices) if whole else None


def subset_at(dataset: Any, indices: NDArray[Any]) -> Subset[Any]:
    """A subset whose `indices` become a list if someone asks for them."""
    subset: Subset[Any] = Subset(dataset, indices)
    subset._listed_on_demand = True
    return subset


class MappedDataset(_View[Any]):
    """What `Dataset.map` gives. `classes`, `targets` and `column` are the inner dataset's."""

    def __init__(self, dataset: Any, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise TypeError(f"map takes a function of one sample, not {function!r}")
        self.dataset = dataset
        self.function = function

    def __len__(self) -> int:
        return len(self.dataset)

    def __getattr__(self, name: str) -> Any:
        if name in ("classes", "targets", "column", *_TRANSFORMS):
            return getattr(self.dataset, name)
        return super().__getattribute__(name)

    def _details(self) -> dict[str, Any]:
        return {"dataset": shown_dataset(self.dataset), "function": self.function}

    def _measured(self) -> Iterable[Any]:
        return [self.dataset]

    def _pass_on(self, change: Callable[[Any], Any]) -> None:
        self.dataset = change(self.dataset)

    def _recipe(self, fused: bool) -> Recipe:
        return Extended(recipe_for(self.dataset, fused=False), (foreign_step(self.function),))

    def _blocks(self) -> Blocks | None:
        return blocks_of(self.dataset)


class ConcatDataset(_View[T_co]):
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

    def __getattr__(self, name: str) -> Any:
        if name == "targets":
            return [target for dataset in self.datasets for target in as_list(dataset.targets)]
        return super().__getattribute__(name)

    def column(self, name: str | int) -> NDArray[Any]:
        """A column that all the members' tables have."""
        parts = [dataset.column(name) for dataset in self.datasets]
        joined = np.concatenate(parts)
        if joined.dtype.kind == "f" and any(
            part.dtype.kind in "iu" and (np.abs(part, dtype=float) >= 2**53).any() for part in parts
        ):  # long ids would lose digits
            return np.concatenate(parts, dtype=object)
        return joined

    def _details(self) -> dict[str, Any]:
        return {"datasets": list(map(shown_dataset, self.datasets))}

    def _pass_on(self, change: Callable[[Any], Any]) -> None:
        self.datasets = list(map(change, self.datasets))

    def _recipe(self, fused: bool) -> Recipe:
        members = [recipe_for(dataset, fused) for dataset in self.datasets]
        return Concatenated(members, self.cumulative_sizes)

    def _blocks(self) -> Blocks | None:
        return joined_blocks(self.datasets)


def _shared_classes(datasets: Sequence[Any]) -> Any:
    named = [
        (number, dataset.classes)
        for number, dataset in enumerate(datasets)
        if isinstance(getattr(dataset, "classes", None), Iterable) and len(dataset.classes)
    ]
    for (number, classes), (other, others) in itertools.pairwise(named):
        first, second = _by_label(classes), _by_label(others)
        for label in first | second:
            if (name := first.get(label)) != (other_name := second.get(label)):
                raise ValueError(
                    f"the members' classes differ: label {label!r} is {name!r} in dataset "
                    f"{number} and {other_name!r} in dataset {other}; build them with one classes="
                )
    if not named:
        return None
    return dict(named[0][1]) if isinstance(named[0][1], Mapping) else list(named[0][1])


def _by_label(classes: Any) -> dict[Any, Any]:
    return dict(classes if isinstance(classes, Mapping) else enumerate(classes))


class StackDataset(_View[Any]):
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

    def _details(self) -> dict[str, Any]:
        return {"datasets": list(map(shown_dataset, members_of(self.datasets)))}

    def _measured(self) -> Iterable[Any]:
        return members_of(self.datasets)[:1]

    def _pass_on(self, change: Callable[[Any], Any]) -> None:
        raise TypeError("a StackDataset has no transform; give its members theirs, or use map")

    def _recipe(self, fused: bool) -> Recipe:
        members = [recipe_for(dataset, fused) for dataset in members_of(self.datasets)]
        return Stacked(members, self.datasets)
