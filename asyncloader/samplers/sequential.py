"""Indices in a fixed order."""

from collections.abc import Sequence, Sized
from typing import Any

from asyncloader.runtime.indices import checksum, index_array
from asyncloader.samplers.base import IndexSampler
from asyncloader.samplers.blocks import Blocks, blocks_of
from asyncloader.samplers.orders import Order, in_sequence


class SequentialSampler(IndexSampler):
    """0, 1, 2 and so on, up to the length of `data_source`."""

    def __init__(self, data_source: Sized) -> None:
        super().__init__(seed=0)
        self.data_source = data_source

    def __len__(self) -> int:
        return len(self.data_source)

    def _blocks_read(self) -> Blocks | None:
        return blocks_of(self.data_source)

    def _order(self, key: int) -> Order:
        return in_sequence

    def _fingerprint(self) -> str:
        return f"SequentialSampler({len(self)})"


class ListedSampler(IndexSampler):
    """What the loader makes of a list, range or array that is given as a sampler."""

    def __init__(self, indices: Sequence[Any]) -> None:
        super().__init__(seed=0)
        self.indices = indices

    def __len__(self) -> int:
        return len(self.indices)

    def _table_size(self) -> int:
        return len(self.indices)

    def _order(self, key: int) -> Order:
        if isinstance(span := self.indices, range):
            return lambda positions: span.start + positions * span.step
        return index_array(self.indices).take

    def _fingerprint(self) -> str:
        if isinstance(self.indices, range):
            return repr(self.indices)
        return f"{len(self)} listed indices ({checksum(index_array(self.indices))})"
