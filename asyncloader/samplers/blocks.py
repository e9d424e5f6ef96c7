"""Where a dataset's samples lie, if they can only be read a block at a time, as in Parquet."""

import bisect
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from asyncloader.runtime.indices import checksum, index_array
from asyncloader.runtime.torch import imported_torch
from asyncloader.samplers.orders import Indices

# Saved states rely on these three, as they decide the shuffled order.
MIXED_BYTES = 512 << 20
"""How much of the data a shuffle draws from at any time."""
FEWEST_MIXED_BLOCKS = 8
_LEAST_ROW_BYTES = 256


class LoadedBlock(Protocol):
    is_on_disk: bool

    def cell(self, offset: int, *, forget: bool = False) -> Any:
        """A row's cell, or the error that says why it cannot be had."""

    def is_worth_keeping(self) -> bool:
        """False after a fault that may pass."""


class BlockColumn(Protocol):
    key: str
    """The same in every process."""
    is_remote: bool

    def load(self, block: int, *, on_disk: bool, stopped: "Future[None]") -> LoadedBlock:
        """Blocking. It gives up once `stopped` is done, and keeps any error for its rows."""


@dataclass(frozen=True)
class Blocks:
    """Runs of rows that are read together, and the row of each sample."""

    starts: Indices
    """Each block's first row, and then the number of rows."""
    sizes: Indices
    """Each block's bytes."""
    tables: Sequence[tuple[int, Sequence[BlockColumn]]]
    """For each table that the blocks come from, its first block and the columns to read."""
    rows: Indices | None = None
    """None if sample `i` is row `i`."""

    def __len__(self) -> int:
        return int(self.starts[-1]) if self.rows is None else len(self.rows)

    def rows_of(self, indices: Indices) -> Indices:
        return indices if self.rows is None else self.rows[indices]

    def holding(self, rows: Indices) -> Indices:
        return self.starts.searchsorted(rows, "right") - 1

    def table_of(self, block: int) -> tuple[int, Sequence[BlockColumn]]:
        return self.tables[bisect.bisect_right(self.tables, block, key=lambda t: t[0]) - 1]

    def weights(self) -> Indices:
        """What each block counts for against `MIXED_BYTES`."""
        sizes = np.maximum(self.sizes, np.diff(self.starts) * _LEAST_ROW_BYTES)
        return np.asarray(sizes.clip(1, MIXED_BYTES // FEWEST_MIXED_BLOCKS))

    def fingerprint(self) -> str:
        return f"{len(self.sizes)} blocks ({checksum(np.concatenate([self.starts, self.sizes]))})"

    def select(self, indices: Any) -> Self | None:
        """For a subset. Odd indices are left for loading to deal with."""
        chosen, size = index_array(indices), len(self)
        if chosen.dtype.hasobject or not ((-size <= chosen) & (chosen < size)).all():
            return None
        return replace(self, rows=self.rows_of(chosen % max(size, 1)))


def blocks_of(dataset: Any) -> Blocks | None:
    """What the dataset's `_blocks` method gives, unless a subclass has other samples."""
    found: Blocks | None = None
    if type(dataset) is getattr(imported_torch(".utils.data"), "Subset", None):
        found = blocks_of(dataset.dataset)
        found = found.select(dataset.indices) if found else None
    elif hasattr(type(dataset), "_blocks"):
        found = dataset._blocks()
    return found if found and len(found) == len(dataset) else None


def joined_blocks(datasets: Sequence[Any]) -> Blocks | None:
    """For datasets that are put end to end. A sample that needs no block is one of its own."""
    found = list(map(blocks_of, datasets))
    if not (stored := [blocks for blocks in found if blocks]):
        return None
    row_bytes = int(stored[0].weights().sum() // stored[0].starts[-1])
    starts, sizes, rows = [np.zeros(1, np.int64)], [], []
    tables: list[tuple[int, Sequence[BlockColumn]]] = []
    first_block = first_row = 0
    for size, own in zip(map(len, datasets), found, strict=True):
        own = own or Blocks(np.arange(size + 1), np.full(size, row_bytes), [(0, ())])
        starts.append(own.starts[1:] + first_row)
        sizes.append(own.sizes)
        rows.append(own.rows_of(np.arange(size)) + first_row)
        tables += [(first + first_block, columns) for first, columns in own.tables]
        first_block, first_row = first_block + len(own.sizes), first_row + int(own.starts[-1])
    return Blocks(np.concatenate(starts), np.concatenate(sizes), tables, np.concatenate(rows))
