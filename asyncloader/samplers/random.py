"""Indices in a random order."""

import functools
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.runtime.indices import checksum, index_array, whole_number
from asyncloader.runtime.seeds import derive_seed
from asyncloader.samplers.base import IndexSampler
from asyncloader.samplers.block_orders import BlockShuffle
from asyncloader.samplers.blocks import Blocks, blocks_of
from asyncloader.samplers.orders import (
    Indices,
    Order,
    permutation,
    random_below,
    random_fractions,
)


class RandomSampler(IndexSampler):
    """A shuffle of the dataset's indices, or independent draws from them.

    A dataset that is read in blocks, such as Parquet's row groups, is shuffled a few blocks at a
    time.

    Args:
        data_source: The dataset.
        replacement: Whether each index is drawn independently, so that some repeat.
        num_samples: The number of indices in an epoch. Without `replacement`, a number above the
            dataset's length goes through one shuffle after another.
        generator, seed: Decide the order. By default it follows the loader's seed.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed=seed, generator=generator)
        if not isinstance(replacement, bool):
            raise TypeError(f"replacement must be True or False, not {replacement!r}")
        self.data_source = data_source
        self.replacement = replacement
        self._num_samples = num_samples
        whole_number("num_samples", 1 if num_samples is None else num_samples)
        if not len(data_source):
            raise ValueError("cannot shuffle an empty dataset")

    @property
    def num_samples(self) -> int:
        """The number of indices in an epoch. By default it is the dataset's length."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __len__(self) -> int:
        return self.num_samples

    def _blocks_read(self) -> Blocks | None:
        is_one_shuffle = not self.replacement and len(self) == len(self.data_source)
        return blocks_of(self.data_source) if is_one_shuffle else None

    def _order(self, key: int) -> Order:
        if blocks := self._blocks_read():
            return BlockShuffle(blocks, key)
        size = len(self.data_source)
        if self.replacement:
            return functools.partial(random_below, size, seed=key)
        if len(self) <= size:
            return permutation(size, key)

        def order(positions: Indices) -> Indices:
            laps, places = np.divmod(positions, size)
            for lap in np.unique(laps).tolist():
                here = laps == lap
                places[here] = permutation(size, derive_seed(key, lap))(places[here])
            return places

        return order

    def _fingerprint(self) -> str:
        size = len(self.data_source)
        if blocks := self._blocks_read():
            return f"RandomSampler({size}, mixing {blocks.fingerprint()})"
        return f"RandomSampler({size}, replacement={self.replacement}, num_samples={len(self)})"


class SubsetRandomSampler(IndexSampler):
    """A shuffle of the given indices."""

    def __init__(
        self, indices: Sequence[int], generator: Any = None, *, seed: int | None = None
    ) -> None:
        super().__init__(seed=seed, generator=generator)
        self.indices = indices

    def __len__(self) -> int:
        return len(self.indices)

    def _order(self, key: int) -> Order:
        indices, shuffle = index_array(self.indices), permutation(len(self), key)
        return lambda positions: indices[shuffle(positions)]

    def _table_size(self) -> int:
        return len(self.indices)

    def _fingerprint(self) -> str:
        return f"SubsetRandomSampler({len(self)} indices, {checksum(index_array(self.indices))})"


class WeightedRandomSampler(IndexSampler):
    """Indices that are each drawn with a chance in proportion to a weight.

    Args:
        weights: One for each sample, in any scale. There may be any number of them.
        num_samples: The number of indices in an epoch.
        replacement: Whether an index may be drawn more than once.
        generator, seed: Decide the order. By default it follows the loader's seed.
    """

    def __init__(
        self,
        weights: Sequence[float],
        num_samples: int,
        replacement: bool = True,
        generator: Any = None,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed=seed, generator=generator)
        if not isinstance(replacement, bool):
            raise ValueError(f"replacement must be True or False, not {replacement!r}")
        self.weights = np.asarray(weights, np.float64)
        self.num_samples = whole_number("num_samples", num_samples)
        self.replacement = replacement
        self._checked_weights()

    def __len__(self) -> int:
        return self.num_samples

    def _table_size(self) -> int:
        return len(self.weights)

    def _checked_weights(self) -> NDArray[np.float64]:
        weights = np.asarray(self.weights, np.float64)
        if weights.ndim != 1:
            raise ValueError(f"weights must have one axis, not the shape {weights.shape}")
        if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
            raise ValueError(f"weight {bad[0]} is {weights[bad[0]]}, not a finite number >= 0")
        needed, usable = 1 if self.replacement else self.num_samples, np.count_nonzero(weights)
        if usable < needed:
            raise ValueError(
                f"only {usable} weights are above zero, too few for num_samples="
                f"{self.num_samples} with replacement={self.replacement}"
            )
        return weights

    def _order(self, key: int) -> Order:
        weights = self._checked_weights()
        if self.replacement:
            bounds = np.cumsum(weights / weights.max())
            return lambda positions: _search(bounds, random_fractions(positions, key) * bounds[-1])
        # Exponential clocks ring in the order of successive draws without replacement.
        usable = np.flatnonzero(weights)
        times = np.log(-np.log(random_fractions(usable, key))) - np.log(weights[usable])
        first = np.argpartition(times, len(self) - 1)[: len(self)]
        return usable[first[np.argsort(times[first], kind="stable")]].take

    def _fingerprint(self) -> str:
        weights = checksum(np.asarray(self.weights, np.float64))
        return f"WeightedRandomSampler({weights}, {len(self)}, replacement={self.replacement})"


def _search(bounds: NDArray[np.float64], values: NDArray[np.float64]) -> Indices:
    """`bounds.searchsorted(values)`, going in order to stay in the CPU's cache."""
    order, found = values.argsort(), np.empty(len(values), np.int64)
    found[order] = bounds.searchsorted(values[order])
    return found
