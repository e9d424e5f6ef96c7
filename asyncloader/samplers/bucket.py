"""Batches of samples with similar lengths."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from asyncloader.runtime.indices import checksum, whole_number
from asyncloader.runtime.seeds import derive_seed
from asyncloader.samplers.base import SeededSampler
from asyncloader.samplers.orders import (
    Batches,
    Indices,
    OrderReader,
    batch_count,
    permutation,
)


class BucketBatchSampler(SeededSampler[list[int]]):
    """Makes batches of samples of similar length, so that little of a batch is padding.

    Args:
        lengths: The length of each sample.
        batch_size: The number of samples in a batch.
        drop_last: Whether a short last batch is left out.
        shuffle: If true, each epoch splits the samples at random into pools, sorts each pool by
            length, and shuffles the batches. If false, all samples go from short to long.
        pool_batches: The size of a pool, in batches.
        generator, seed: Decide the order. By default it follows the loader's seed.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        batch_size: int,
        drop_last: bool = False,
        *,
        shuffle: bool = True,
        pool_batches: int = 100,
        generator: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed=seed, generator=generator)
        self.lengths = np.asarray(lengths)
        if self.lengths.ndim != 1 or self.lengths.dtype.kind not in "iuf":
            raise ValueError("lengths must be one number for each sample")
        self.batch_size = whole_number("batch_size", batch_size)
        self.drop_last = drop_last
        self.shuffle = shuffle
        self.pool_batches = whole_number("pool_batches", pool_batches)

    def __len__(self) -> int:
        return batch_count(len(self.lengths), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        batches = self._batches(self._next_key())
        return (batches[number][0].tolist() for number in range(batches.count))

    def _batches(self, key: int) -> Batches:
        size = min(len(self.lengths), len(self) * self.batch_size)
        order = self._shuffled(key, size) if self.shuffle else self.lengths.argsort(kind="stable")
        return Batches(OrderReader(order.take, range(size)), self.batch_size, len(self))

    def _table_size(self) -> int:
        return len(self.lengths)

    def _shuffled(self, key: int, size: int) -> Indices:
        # Cutting before sorting makes drop_last drop random samples, not always the longest.
        order = permutation(len(self.lengths), key)(np.arange(size))
        full = order[: size - size % self.batch_size]
        step = self.pool_batches * self.batch_size
        for start in range(0, len(full), step):
            pool = full[start : start + step]
            pool[:] = pool[self.lengths[pool].argsort(kind="stable")]
        rows = full.reshape(-1, self.batch_size)
        rows[:] = rows[permutation(len(rows), derive_seed(key))(np.arange(len(rows)))]
        return order

    def _fingerprint(self) -> str:
        return (
            f"BucketBatchSampler({checksum(self.lengths.astype(np.float64))}, {self.batch_size}, "
            f"drop_last={self.drop_last}, shuffle={self.shuffle}, pool_batches={self.pool_batches})"
        )
