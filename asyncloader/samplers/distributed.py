"""One rank's share of the indices."""

import warnings
from collections.abc import Sized
from dataclasses import dataclass

from asyncloader.runtime.ranks import find_rank
from asyncloader.samplers.base import IndexSampler
from asyncloader.samplers.block_orders import BlockShuffle
from asyncloader.samplers.blocks import Blocks, blocks_of
from asyncloader.samplers.orders import (
    Batches,
    Order,
    OrderReader,
    batch_count,
    in_sequence,
    permutation,
    taken,
)


@dataclass(frozen=True)
class Deal:
    """How the positions from `start` to `stop` of an epoch go round the ranks, in batches."""

    start: int
    stop: int
    ranks: int
    batch_size: int
    steps: int

    def share(self, rank: int) -> range:
        return range(self.start + rank, self.stop, self.ranks)

    def steps_of(self, rank: int) -> int:
        return min(self.steps, len(self.share(rank)))

    def reached(self, steps: int) -> int:
        """The first position left once every rank has had `steps` batches."""
        return self.start + sum(
            taken(min(steps, count), len(self.share(rank)), self.batch_size, count)
            for rank in range(self.ranks)
            if (count := self.steps_of(rank))
        )


class DistributedSampler(IndexSampler):
    """One rank's share of the indices. The ranks agree on the order without communicating.

    By default every sample appears once over the ranks, and a loader cuts the last batches so that
    every rank takes the same number of steps. Where both cannot hold, a shuffled sampler repeats a
    few samples and an unshuffled one warns.

    Args:
        dataset: The dataset to share out.
        num_replicas, rank: The number of ranks, and this one. By default they come from torch's
            process group, or else from `WORLD_SIZE` and `RANK`.
        shuffle: Whether each epoch has a new random order.
        seed: Decides the order. It must be the same on every rank.
        drop_last: Leave out a few samples, so that the shares are equal.
        pad: Repeat a few samples, so that the shares are equal, as torch's sampler does.
    """

    seed: int

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        *,
        pad: bool = False,
    ) -> None:
        super().__init__(seed=seed)
        if pad and drop_last:
            raise ValueError("pad=True and drop_last=True exclude each other")
        self.dataset = dataset
        self.rank, self.num_replicas = find_rank(rank, num_replicas)
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.pad = pad

    def __len__(self) -> int:
        return len(self._positions())

    @property
    def epoch(self) -> int:
        """The sampler's own epoch number, which `set_epoch` sets."""
        return self._epoch

    @property
    def num_samples(self) -> int:
        """The length of this rank's share."""
        return len(self)

    @property
    def total_size(self) -> int:
        """The length of all the shares together."""
        return self._positions().stop

    def _is_uneven(self) -> bool:
        return self.total_size % self.num_replicas > 0

    def _positions(self) -> range:
        return range(self.rank, self._stop(0, self.num_replicas, self.pad), self.num_replicas)

    def _stop(self, start: int, ranks: int, pad: bool) -> int:
        size = max(start, len(self.dataset))
        if self.drop_last:
            return size - (size - start) % ranks
        return size + (start - size) % ranks if pad else size

    def _deal(self, batch_size: int, drop_last: bool, start: int, ranks: int) -> Deal:
        stop = self._stop(start, ranks, self.pad)
        fewest, extra = divmod(stop - start, ranks)
        steps = batch_count(fewest + (extra > 0 and not drop_last), batch_size, drop_last)
        if steps > fewest and self.shuffle:
            stop = self._stop(start, ranks, pad=True)
        return Deal(start, stop, ranks, batch_size, steps)

    def _blocks_read(self) -> Blocks | None:
        return blocks_of(self.dataset)

    def _order(self, key: int, lanes: int | None = None) -> Order:
        """`lanes` is the number of ranks with which the epoch began."""
        if self.shuffle and (blocks := self._blocks_read()):
            return BlockShuffle(blocks, key, lanes or self.num_replicas)
        size = len(self.dataset)
        order = permutation(size, key) if self.shuffle else in_sequence
        return lambda positions: order(positions % size)

    def _reader(self, key: int) -> OrderReader:
        return OrderReader(self._order(key), self._positions())

    def _batch_count(self, size: int, drop_last: bool) -> int:
        return self._deal(size, drop_last, 0, self.num_replicas).steps_of(self.rank)

    def _batches(
        self, key: int, size: int, drop_last: bool, start: int = 0, lanes: int | None = None
    ) -> Batches:
        deal = self._deal(size, drop_last, start, self.num_replicas)
        if deal.steps_of(deal.ranks - 1) < deal.steps:
            warnings.warn(
                f"the ranks' step counts differ: {deal.stop - start} samples cannot give each of "
                f"{deal.ranks} ranks {deal.steps} batches. Every sample is loaded once; if each "
                "step waits for the other ranks, pass pad=True to the DistributedSampler",
                stacklevel=2,
            )
        reader = OrderReader(self._order(key, lanes), deal.share(self.rank))
        return Batches(reader, size, deal.steps_of(self.rank))

    def _fingerprint(self) -> str:
        blocks = self._blocks_read() if self.shuffle else None
        mixing = f", mixing {blocks.fingerprint()}" if blocks else ""
        return (
            f"DistributedSampler({len(self.dataset)}, shuffle={self.shuffle}, "
            f"drop_last={self.drop_last}, pad={self.pad}{mixing})"
        )
