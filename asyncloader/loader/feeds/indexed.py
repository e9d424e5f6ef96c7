"""The feeds of this package's samplers, whose batches can be had by number."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from asyncloader.engine.messages import BatchRequest
from asyncloader.engine.runner import Run
from asyncloader.loader.feeds.base import SPARES, EpochStart, Feed
from asyncloader.loader.feeds.blocks import BlockPlan, BlockReadingRun
from asyncloader.loader.position import Position
from asyncloader.loader.window import Producer, Window
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.threads import cpu_pool
from asyncloader.samplers.base import IndexSampler, order_key
from asyncloader.samplers.blocks import Blocks
from asyncloader.samplers.bucket import BucketBatchSampler
from asyncloader.samplers.distributed import DistributedSampler
from asyncloader.samplers.orders import Batches, random_below

_QUICK_TABLE = 10_000


class IndexedFeed(Feed):
    """One of our samplers, or a list of indices."""

    source: IndexSampler | BucketBatchSampler

    def __len__(self) -> int:
        if isinstance(self.source, BucketBatchSampler):
            return len(self.source)
        return self.source._batch_count(self.batching.size or 1, self.batching.drop_last)

    def batches_in(self, position: Position) -> int:
        return len(self)

    def fingerprint(self) -> str:
        return self.source._fingerprint()

    def _producer(self, start: EpochStart) -> Producer:
        key = order_key(start.order_seed, start.position.epoch)
        blocks = self.source._blocks_read()
        return _IndexedProducer(
            lambda: self._batches(key, start.position),
            is_slow=max(self.source._table_size(), len(blocks or ())) > _QUICK_TABLE,
            start=start,
            with_spares=self.batching.spares,
            blocks=blocks,
        )

    def _batches(self, key: int, position: Position) -> Batches:
        if isinstance(self.source, BucketBatchSampler):
            return self.source._batches(key)
        return self.source._batches(key, self.batching.size or 1, self.batching.drop_last)


class DistributedFeed(IndexedFeed):
    source: DistributedSampler

    def batches_in(self, position: Position) -> int:
        return self._batches(0, position).count

    def layout(self) -> dict[str, Any]:
        place = {"rank": self.source.rank, "ranks": self.source.num_replicas, "start": 0}
        if self.source.shuffle and self.source._blocks_read():
            place["lanes"] = self.source.num_replicas
        return super().layout() | place

    def adopt(self, position: Position, in_order: bool) -> None:
        saved = position.layout
        if saved.keys() != self.layout().keys() or not saved["batch_size"]:
            raise ValueError(f"the state is damaged: {saved} is not a deal over ranks")
        mine = self.layout() | {"start": saved["start"]}
        if "lanes" in saved and (position.next or saved["start"]):
            mine["lanes"] = saved["lanes"]  # the epoch's order was made for that many ranks
        if saved != mine and position.next:
            if not in_order:
                raise ValueError(
                    "with in_order=False, ranks deliver different batches first, so a state from "
                    f"the middle of an epoch fits only the rank that saved it: {saved}, not {mine}"
                )
            if saved | {"rank": mine["rank"]} != mine:
                # Ranks in step have used up a prefix of the order. The rest is dealt anew.
                size, drop_last = saved["batch_size"], saved["drop_last"]
                deal = self.source._deal(size, drop_last, saved["start"], saved["ranks"])
                mine["start"], position.next = deal.reached(position.next), 0
        position.layout = mine

    def _batches(self, key: int, position: Position) -> Batches:
        size, drop_last = self.batching.size or 1, self.batching.drop_last
        start, lanes = position.layout["start"], position.layout.get("lanes")
        return self.source._batches(key, size, drop_last, start, lanes)


class _IndexedProducer(Producer):
    """Needs no task: it draws in the consumer's call, so it keeps up with a blocking consumer.

    If the order is slow to prepare, as when it sorts millions of lengths, a thread does that.
    """

    _batches: Batches

    def __init__(
        self,
        make: Callable[[], Batches],
        is_slow: bool,
        start: EpochStart,
        with_spares: bool,
        blocks: Blocks | None,
    ) -> None:
        self._make: Callable[[], Batches] | None = make
        self._is_slow = is_slow
        self._pending, self._next = start.position.pending, start.position.next
        self._seed = start.seed
        self._wake_consumer = start.consumer.news.set
        self._with_spares = with_spares
        self._numbers: Iterator[int] | None = None
        self._plan = BlockPlan(blocks) if blocks else None

    def around(self, run: Run) -> Run:
        return BlockReadingRun(run, self._plan) if self._plan else run

    def supply(self, window: Window) -> None:
        if make := self._make:
            self._make = None
            if self._is_slow:
                cpu_pool.submit(lambda: self._prepare(make, window))
            else:
                self._prepare(make, window)
        while self._numbers and window.has_room():
            if (number := next(self._numbers, None)) is None:
                window.finish()
            else:
                indices, positions = self._batches[number]
                spares = self._spares(positions) if self._with_spares else ()
                window.add(BatchRequest(number, indices, positions, self._seed, spares))

    def _prepare(self, make: Callable[[], Batches], window: Window) -> None:
        try:
            self._batches = make()
            if self._plan:
                self._plan.follow(self._batches.reader)
        except Exception as error:
            window.finish(error)
        else:
            self._numbers = itertools.chain(self._pending, range(self._next, self._batches.count))
            self._wake_consumer()

    def _spares(self, near: range) -> list[Any]:
        reader = self._batches.reader
        own = reader.positions
        if self._plan:  # samples from elsewhere in the epoch would each need a block of their own
            at = own.index(near[0])
            own = own[max(at - SPARES, 0) : at + len(near) + SPARES]
        places = np.arange(min(len(own), max(SPARES, len(near))))
        if len(places) < len(own):
            places = random_below(len(own), places, derive_seed("spares", self._seed, near[0]))
        spares: list[Any] = reader.order(own.start + places * own.step).tolist()
        return spares
