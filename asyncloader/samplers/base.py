"""The sampler protocol, and what this package's samplers share."""

from collections.abc import AsyncIterator, Iterator, Sized
from typing import Any, Generic, TypeVar

from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.sample import ambient_seed
from asyncloader.runtime.seeds import derive_seed, given_seed
from asyncloader.samplers.blocks import Blocks
from asyncloader.samplers.orders import Batches, Order, OrderReader, batch_count

T_co = TypeVar("T_co", covariant=True)


class Sampler(Generic[T_co]):
    """An order of indices. Define `async def __aiter__` as a generator, or a plain `__iter__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """`data_source` is ignored; samplers written for torch pass it."""

    async def __aiter__(self) -> AsyncIterator[T_co]:
        if not hasattr(self, "__iter__"):
            raise NotImplementedError(f"{type(self).__name__} must define __aiter__ or __iter__")
        for index in self.__iter__():
            yield index


class SeededSampler(Sampler[T_co]):
    """A sampler whose order is a function of a seed and an epoch, which the loader supplies.

    Its own `seed`, if it has one, wins over the loader's. Alone, it counts epochs itself.
    """

    seed: int | None = None
    _epoch = 0
    _epoch_was_set = False

    def __init__(self, *, seed: int | None = None, generator: Any = None) -> None:
        self.seed = given_seed(seed, generator)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's epoch, inside a loader or not."""
        self._epoch, self._epoch_was_set = whole_number("epoch", epoch, least=0), True

    def _take_chosen_epoch(self) -> int | None:
        was_set, self._epoch_was_set = self._epoch_was_set, False
        return self._epoch if was_set else None

    def _next_key(self) -> int:
        self._epoch += 1
        if self.seed is not None:
            return order_key(self.seed, self._epoch - 1)
        return ambient_seed()

    def _table_size(self) -> int:
        """How many values it goes through before an epoch's first index."""
        return 0

    def _blocks_read(self) -> Blocks | None:
        """The dataset's blocks, if it has some, and the order is a `BlockShuffle` or a sequence."""
        return None

    def _fingerprint(self) -> str:
        """The settings, apart from the seed, that decide the order."""
        raise NotImplementedError


class IndexSampler(SeededSampler[int]):
    """A seeded sampler of single indices."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __iter__(self) -> Iterator[int]:
        return iter(self._reader(self._next_key()))

    def _order(self, key: int) -> Order:
        raise NotImplementedError

    def _reader(self, key: int) -> OrderReader:
        return OrderReader(self._order(key), range(len(self)))

    def _batch_count(self, size: int, drop_last: bool) -> int:
        return batch_count(len(self), size, drop_last)

    def _batches(self, key: int, size: int, drop_last: bool) -> Batches:
        return Batches(self._reader(key), size, self._batch_count(size, drop_last))


def order_key(seed: int, epoch: int) -> int:
    return derive_seed("order", seed, epoch)
