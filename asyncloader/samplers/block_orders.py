"""A shuffle that needs only a few of a dataset's blocks at a time, and when it needs which.

The blocks are put in a random order and dealt out to lanes, one for each rank. A lane goes in
steps. Each step opens the next bundle of blocks, takes a random sixteenth of the rows of each
open bundle, and shuffles those:

    bundle 0   ################
    bundle 1    ################
    bundle 2     ################
                 step -->
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from asyncloader.runtime.seeds import derive_seed
from asyncloader.samplers.blocks import MIXED_BYTES, Blocks
from asyncloader.samplers.orders import Indices, Order, permutation

_STEPS_OPEN = 16
_FEWEST_AT_THE_ENDS = 4  # or an epoch's first and last batches would each come from one block


class Spans(NamedTuple):
    """Blocks, each with bounds on the positions of the epoch at which its samples come."""

    blocks: Indices
    starts: Indices
    stops: Indices


class BlockShuffle:
    """An `Order` of all samples. Position `p` belongs to lane `p % lanes`."""

    def __init__(self, blocks: Blocks, seed: int, lanes: int = 1) -> None:
        self._seed, self._lane_count = seed, lanes
        self._by_row = None if blocks.rows is None else blocks.rows.argsort(kind="stable")
        bounds = blocks.starts
        if blocks.rows is not None:
            bounds = blocks.rows.searchsorted(bounds, sorter=self._by_row)
        used = np.flatnonzero(np.diff(bounds))
        self._blocks = used[permutation(len(used), derive_seed(seed, "blocks"))(_upto(used))]
        self._firsts = bounds[self._blocks]
        self._weights = blocks.weights()[self._blocks]
        # A "place" counts the samples of the blocks in that order.
        self._places = _running_total(np.diff(bounds)[self._blocks])
        shares = [len(range(lane, len(blocks), lanes)) for lane in range(lanes)]
        self._cuts = _running_total(np.array(shares))
        self._cut_blocks = self._block_at(self._cuts[~np.isin(self._cuts, self._places)])
        self._lanes: dict[int, _Lane] = {}

    def __call__(self, positions: Indices) -> Indices:
        """Positions past the end, which pad the ranks' shares, repeat a lane's last sample."""
        places, lanes = np.divmod(positions, self._lane_count)
        lanes %= self._cuts[-1]  # there may be more lanes than samples
        places = np.minimum(places, np.diff(self._cuts)[lanes] - 1)
        for lane, here in _each_value(lanes):
            places[here] = self._cuts[lane] + self._lane(lane).order(places[here])
        numbers = self._block_at(places)
        offsets = places - self._places[numbers]
        # Lanes that share a block each get a random part of it, as its rows may be sorted.
        for number in np.intersect1d(self._cut_blocks, numbers).tolist():
            here, size = np.flatnonzero(numbers == number), self._size_of(number)
            offsets[here] = permutation(size, derive_seed(self._seed, "cut", number))(offsets[here])
        found: Indices = self._firsts[numbers] + offsets
        return found if self._by_row is None else self._by_row[found]

    def spans(self, positions: range) -> Spans:
        """For the lanes that these positions belong to."""
        parts = [(np.empty(0, np.int64),) * 3]
        for lane in {position % self._lane_count for position in positions[: self._lane_count]}:
            if self._cuts[lane] < self._cuts[lane + 1]:
                starts, stops = self._lane(lane).spans() * self._lane_count + lane
                parts.append((self._blocks[self._numbers_in(lane)], starts, stops))
        return Spans(*map(np.concatenate, zip(*parts, strict=True)))

    def _lane(self, lane: int) -> "_Lane":
        if lane not in self._lanes:
            numbers, (start, stop) = self._numbers_in(lane), self._cuts[lane : lane + 2]
            bounds = self._places[numbers.start : numbers.stop + 1].clip(start, stop) - start
            seed = derive_seed(self._seed, "lane", lane)
            self._lanes[lane] = _Lane(bounds, self._weights[numbers], seed)
        return self._lanes[lane]

    def _numbers_in(self, lane: int) -> slice:
        first, last = self._block_at(np.array([self._cuts[lane], self._cuts[lane + 1] - 1]))
        return slice(first, last + 1)

    def _block_at(self, places: Indices) -> Indices:
        return self._places.searchsorted(places, "right") - 1

    def _size_of(self, number: int) -> int:
        return int(self._places[number + 1] - self._places[number])


class _Lane:
    """Mixes consecutive blocks, the first rows of which are `bounds`."""

    def __init__(self, bounds: Indices, weights: Indices, seed: int) -> None:
        due = _running_total(weights)[:-1] // (MIXED_BYTES // _STEPS_OPEN)
        steps, first_blocks, self._bundle_of = np.unique(due, True, True)
        self._bounds = np.append(bounds[first_blocks], bounds[-1])
        self._sizes = np.diff(self._bounds)
        self._opens = np.maximum(steps, due[:_FEWEST_AT_THE_ENDS][-1])
        self._closes = np.minimum(steps, due[-_FEWEST_AT_THE_ENDS:][0]) + _STEPS_OPEN
        step_sizes = np.zeros(self._opens[-1] + _STEPS_OPEN, np.int64)
        for age in range(_STEPS_OPEN):
            step = self._opens + age
            np.add.at(step_sizes, step, self._given_before(step + 1) - self._given_before(step))
        self._step_starts = _running_total(step_sizes)
        self._shuffle = functools.lru_cache(4 * _STEPS_OPEN)(functools.partial(_shuffle, seed))

    def order(self, positions: Indices) -> Indices:
        steps = self._step_starts.searchsorted(positions, "right") - 1
        bundles, drawn = np.empty_like(positions), np.empty_like(positions)
        for step, here in _each_value(steps):
            first = self._closes.searchsorted(step, "right")
            are_open = slice(first, self._opens.searchsorted(step, "right"))
            given = self._given_before(step, are_open)
            parts = _running_total(self._given_before(step + 1, are_open) - given)
            shuffle = self._shuffle("step", step, int(parts[-1]))
            places = shuffle(positions[here] - self._step_starts[step])
            part = parts.searchsorted(places, "right") - 1
            bundles[here], drawn[here] = first + part, given[part] + places - parts[part]
        for bundle, here in _each_value(bundles):
            drawn[here] = self._shuffle("bundle", bundle, int(self._sizes[bundle]))(drawn[here])
        return self._bounds[bundles] + drawn

    def spans(self) -> Indices:
        """For each block, where its first step starts and its last one stops."""
        steps = np.stack([self._opens, self._closes])[:, self._bundle_of]
        return np.asarray(self._step_starts[steps])

    def _given_before(self, step: int | Indices, bundles: slice = slice(None)) -> Indices:
        opens = self._opens[bundles]
        life = self._closes[bundles] - opens
        return np.asarray(self._sizes[bundles] * (step - opens).clip(0, life) // life)


def spans_in_sequence(blocks: Blocks) -> Spans | None:
    """None for a subset that goes to and fro between more blocks than can be held."""
    if blocks.rows is None:
        return Spans(_upto(blocks.sizes), blocks.starts[:-1], blocks.starts[1:])
    holding = blocks.holding(blocks.rows)
    used, starts = np.unique(holding, return_index=True)
    stops = len(holding) - np.unique(holding[::-1], return_index=True)[1]
    weights = blocks.weights()[used]
    changes = np.append(-weights, weights)[np.append(stops, starts).argsort(kind="stable")]
    return Spans(used, starts, stops) if changes.cumsum().max() <= 2 * MIXED_BYTES else None


def _shuffle(seed: int, kind: str, number: int, size: int) -> Order:
    return permutation(size, derive_seed(seed, kind, number))


def _each_value(values: Indices) -> Iterator[tuple[int, Indices]]:
    """Each distinct value, and where it occurs."""
    order = values.argsort(kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def _running_total(counts: Indices) -> Indices:
    return np.concatenate([[0], counts.cumsum()])


def _upto(values: Indices) -> Indices:
    return np.arange(len(values))
