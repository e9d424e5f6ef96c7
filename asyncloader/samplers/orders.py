"""One epoch's indices, any stretch of which can be had without going through the rest."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.runtime.seeds import derive_seed

Indices = NDArray[np.int64]
Order = Callable[[Indices], NDArray[Any]]
"""Gives the indices at some positions of the epoch."""

# Saved states rely on these orders, so they use integer arithmetic and none of numpy's generators,
# whose output may change between releases.
_SORTED_UP_TO = 1 << 16
_FEISTEL_ROUNDS = 6


def random_bits(positions: NDArray[Any], seed: int) -> NDArray[np.uint64]:
    """64 random bits for each position: SplitMix64's output at that place in its stream."""
    bits = positions.astype(np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(seed)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    bits ^= bits >> np.uint64(31)
    return bits


def random_fractions(positions: Indices, seed: int) -> NDArray[np.float64]:
    """A uniform number in (0, 1) for each position."""
    return ((random_bits(positions, seed) >> np.uint64(12)) + 0.5) * 2.0**-52


def random_below(limit: int, positions: Indices, seed: int) -> Indices:
    return (random_bits(positions, seed) % np.uint64(limit)).astype(np.int64)


def in_sequence(positions: Indices) -> Indices:
    return positions


def permutation(size: int, seed: int) -> Order:
    """A uniform shuffle of `range(size)` that takes no more time or memory when `size` is huge."""
    if size > _SORTED_UP_TO:
        return _feistel(size, seed)
    # Sorting keys that carry their index in the low bits is quicker than argsort.
    indices = np.arange(size, dtype=np.uint64)
    low_bits = np.uint64(_SORTED_UP_TO - 1)
    keys = random_bits(indices, seed) & ~low_bits | indices
    keys.sort()
    return (keys & low_bits).view(np.int64).take


def _feistel(size: int, seed: int) -> Order:
    """A Feistel network over the next power of two, applied again until the result is in range."""
    bits = (size - 1).bit_length()
    keys = [derive_seed(seed, round) for round in range(_FEISTEL_ROUNDS)]

    def encrypt(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        low_bits, high_bits = bits // 2, bits - bits // 2
        high, low = values >> np.uint64(low_bits), values & np.uint64((1 << low_bits) - 1)
        for key in keys:
            high, low = low, high ^ random_bits(low, key) >> np.uint64(64 - high_bits)
            low_bits, high_bits = high_bits, low_bits
        return np.asarray(high << np.uint64(low_bits) | low)

    def order(positions: Indices) -> Indices:
        values = encrypt(positions.astype(np.uint64))
        outside = np.flatnonzero(values >= size)
        while len(outside):
            values[outside] = encrypt(values[outside])
            outside = outside[values[outside] >= size]
        return values.view(np.int64)

    return order


class OrderReader:
    """Reads an order at evenly spaced positions, a block ahead to spread numpy's fixed costs."""

    _BLOCK = 8192

    def __init__(self, order: Order, positions: range) -> None:
        self.order = order
        self.positions = positions
        self._start = 0
        self._block: NDArray[Any] = np.empty(0, np.int64)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """The indices at `positions[start:stop]`."""
        if start < self._start or stop > self._start + len(self._block):
            span = self.positions[start : max(stop, start + self._BLOCK)]
            self._start = start
            self._block = self.order(np.arange(span.start, span.stop, span.step))
        return self._block[start - self._start : stop - self._start]

    def __iter__(self) -> Iterator[Any]:
        if self.order is in_sequence:
            return iter(self.positions)
        starts = range(0, len(self.positions), self._BLOCK)
        return chain.from_iterable(self.read(at, at + self._BLOCK).tolist() for at in starts)


class Batches:
    """One epoch's `count` batches of `size`, the last ones cut short so that none is empty."""

    def __init__(self, reader: OrderReader, size: int, count: int) -> None:
        self.reader = reader
        self.size = size
        self.count = count

    def __getitem__(self, number: int) -> tuple[NDArray[Any], range]:
        """A batch's indices, and their positions in the epoch."""
        positions = self.reader.positions
        start, stop = number * self.size, (number + 1) * self.size
        if stop + self.count - number - 1 > len(positions):  # only near the end are they cut short
            start = taken(number, len(positions), self.size, self.count)
            stop = taken(number + 1, len(positions), self.size, self.count)
        return self.reader.read(start, stop), positions[start:stop]


def taken(batches: int, total: int, size: int, count: int) -> int:
    """How many of `total` indices the first `batches` of `count` even batches hold."""
    return min(batches * size, total - (count - batches))


def batch_count(total: int, size: int, drop_last: bool) -> int:
    return total // size if drop_last else -(-total // size)
