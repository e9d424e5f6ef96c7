"""Part of a dataset."""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.datasets.base import ReadyDataset, T_co
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.remapped import Remapped
from asyncloader.datasets.user import recipe_for
from asyncloader.runtime.indices import index_array, whole_number
from asyncloader.runtime.seeds import derive_seed, fresh_seed, given_seed
from asyncloader.samplers.orders import permutation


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


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Any = None, *, seed: int | None = None
) -> list[Subset[Any]]:
    """Split a dataset at random into parts of the given sizes, or fractions that sum to 1."""
    size = len(dataset)
    counts = _counts(lengths, size)
    seed = given_seed(seed, generator)
    shuffle = permutation(size, derive_seed("split", fresh_seed() if seed is None else seed))
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    parts: list[Subset[Any]] = [Subset(dataset, shuffle(np.arange(*part))) for part in bounds]
    for part in parts:
        part._listed_on_demand = True
    return parts


def _counts(lengths: Sequence[float], size: int) -> list[int]:
    if math.isclose(sum(lengths), 1) and all(0 <= length <= 1 for length in lengths):
        counts = [math.floor(size * fraction) for fraction in lengths]
        for spare in range(size - sum(counts)):
            counts[spare % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"part {counts.index(0)} of the split is empty", stacklevel=3)
        return counts
    if sum(lengths) != size:
        raise ValueError(
            f"lengths sum to {sum(lengths)}: counts must sum to the dataset's length, {size}, "
            "and fractions to 1"
        )
    return [whole_number("each length", length, least=0) for length in lengths]
