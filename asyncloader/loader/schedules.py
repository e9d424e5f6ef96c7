"""The three ways to get an epoch's tickets, chosen from the loader's arguments."""

import functools
import warnings
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from asyncloader.datasets.streams.plan import StreamPlan
from asyncloader.datasets.streams.shuffle import ShuffleBuffer
from asyncloader.loader.feeds.cutter import Batching, Cutter, has_state
from asyncloader.loader.feeds.indexed import IndexedFeed
from asyncloader.loader.feeds.plain import plain_feed
from asyncloader.loader.feeds.task import TaskFeed
from asyncloader.loader.flow import Feed
from asyncloader.loader.position import Position
from asyncloader.runtime.seeds import derive_seed
from asyncloader.samplers.base import IndexSampler, SeededSampler, order_key
from asyncloader.samplers.batch import BatchSampler, is_async_sampler
from asyncloader.samplers.bucket import BucketBatchSampler
from asyncloader.samplers.distributed import DistributedSampler
from asyncloader.samplers.orders import Batches, batch_count
from asyncloader.samplers.sequential import ListedSampler

_QUICK_TABLE = 10_000


class Schedule(ABC):
    """A sampler or a stream, and how its items make batches."""

    live = False
    """What a left iteration had taken belongs to the next one."""

    def __init__(self, source: Any, batching: Batching) -> None:
        self.source = source
        self.batching = batching

    def __len__(self) -> int:
        size = self.batching.size or 1
        return batch_count(len(self.source), size, self.batching.drop_last)

    @abstractmethod
    def feed(self, position: Position, seed: int, order_seed: int) -> Feed: ...

    @abstractmethod
    def fingerprint(self) -> str: ...

    def sample_seed(self, seed: int, epoch: int) -> int:
        return derive_seed("samples", seed, epoch)

    def layout(self) -> dict[str, Any]:
        return {"batch_size": self.batching.size, "drop_last": self.batching.drop_last}

    def adopt(self, position: Position, in_order: bool) -> None:
        """Make a saved position fit this loader, or raise why it cannot."""
        if position.next and position.layout != self.layout():
            raise ValueError(
                f"the state was saved in the middle of an epoch with {position.layout}, "
                f"but this loader has {self.layout()}"
            )
        position.layout = self.layout()

    def why_not_resumable(self) -> str | None:
        return None

    def contexts(self) -> tuple[Any, ...]:
        """What must be entered, on the caller's loop, while drawing."""
        return ()

    def own_state(self) -> Any:
        """Between epochs, the source's own state, in the form of a mark."""
        return None

    def in_lockstep(self) -> bool:
        """Whether other ranks count on this one taking every step."""
        return any(getattr(sampler, "num_replicas", 1) > 1 for sampler in self._nested())

    def our_sampler(self) -> SeededSampler[Any] | None:
        """The sampler of this package that decides the order, also from inside a wrapper."""
        return next((s for s in self._nested() if isinstance(s, SeededSampler)), None)

    def _nested(self) -> list[Any]:
        return [self.source, getattr(self.source, "sampler", None)]


class IndexedSchedule(Schedule):
    """One of our samplers, or a list of indices."""

    source: IndexSampler | BucketBatchSampler

    def __len__(self) -> int:
        if isinstance(self.source, BucketBatchSampler):
            return len(self.source)
        return self.source._batch_count(self.batching.size or 1, self.batching.drop_last)

    def feed(self, position: Position, seed: int, order_seed: int) -> Feed:
        sampler, key = self.source, order_key(order_seed, position.epoch)
        size, drop_last = self.batching.size or 1, self.batching.drop_last
        start = position.layout.get("start", 0)

        def make() -> Batches:
            if isinstance(sampler, BucketBatchSampler):
                return sampler._batches(key)
            if isinstance(sampler, DistributedSampler):
                return sampler._batches(key, size, drop_last, start)
            return sampler._batches(key, size, drop_last)

        slow = sampler._table_size() > _QUICK_TABLE
        return IndexedFeed(make, slow, position, seed, self.batching.spares)

    def fingerprint(self) -> str:
        return self.source._fingerprint()


class DistributedSchedule(IndexedSchedule):
    source: DistributedSampler

    def layout(self) -> dict[str, Any]:
        place = {"rank": self.source.rank, "ranks": self.source.num_replicas, "start": 0}
        return super().layout() | place

    def adopt(self, position: Position, in_order: bool) -> None:
        saved = position.layout
        if saved.keys() != self.layout().keys() or not saved["batch_size"]:
            raise ValueError(f"the state is damaged: {saved} is not a deal over ranks")
        mine = self.layout() | {"start": saved["start"]}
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


class PulledSchedule(Schedule):
    """A user's sampler."""

    def feed(self, position: Position, seed: int, order_seed: int) -> Feed:
        source, inner = self.source, self.our_sampler()
        if inner is not None:
            inner._epoch = position.epoch
        if isinstance(inner, DistributedSampler) and inner._is_uneven():
            warnings.warn(
                f"the ranks' step counts may differ, as {type(source).__name__} comes between the "
                "DistributedSampler and the loader; pass pad=True to the DistributedSampler",
                stacklevel=2,
            )
        cutter = Cutter(source, ShuffleBuffer(0, 1, 0, 0), self.batching, position, seed)
        # Every rank's copy of the sampler must draw the same numbers.
        source_seed = order_key(order_seed, position.epoch)
        if is_async_sampler(source):
            opener = functools.partial(aiter, source)
            return TaskFeed(source, opener, cutter, source_seed, live=False, on_caller_loop=True)
        return plain_feed(source, functools.partial(iter, source), cutter, source_seed, live=False)

    def sample_seed(self, seed: int, epoch: int) -> int:
        rank = max(getattr(sampler, "rank", 0) for sampler in self._nested())
        return derive_seed("samples", seed, epoch, rank)

    def adopt(self, position: Position, in_order: bool) -> None:
        super().adopt(position, in_order)
        start = (position.mark or {}).get("start", {})
        if "source" in start and not position.next:
            # At once, or it would undo the set_epoch() that usually follows.
            self.source.load_state_dict(start["source"])
            position.mark = None

    def fingerprint(self) -> str:
        return type(self.source).__name__

    def why_not_resumable(self) -> str | None:
        if has_state(self.source) or type(self.source) in (list, tuple):
            return None
        return (
            f"the sampler, {type(self.source).__name__}, has no state_dict() and "
            "load_state_dict(); add them, or use one of asyncloader's samplers"
        )

    def own_state(self) -> Any:
        if not has_state(self.source):
            return None
        return {
            "start": {"number": 0, "position": 0, "seen": 0, "source": self.source.state_dict()}
        }


class StreamSchedule(PulledSchedule):
    def __init__(self, stream: Any, plan: StreamPlan, batching: Batching, own_loop: bool) -> None:
        super().__init__(plan.source, batching)
        self.plan = plan
        self.stream = stream
        self._own_loop = own_loop
        declared = isinstance(getattr(plan.source, "live", None), bool)
        waits = batching.max_wait is not None and plan.why_not_replayable() is not None
        self.live = plan.is_live() or (waits and not declared)

    def __len__(self) -> int:
        return batch_count(len(self.stream), self.batching.size or 1, self.batching.drop_last)

    def feed(self, position: Position, seed: int, order_seed: int) -> Feed:
        plan, batching = self.plan, self.batching
        if plan.filters:  # dropping the last batch is for whoever regroups the survivors
            batching = Batching(batching.size, max_wait=batching.max_wait)
        source_seed = order_key(order_seed, position.epoch)
        cutter = Cutter(plan.source, plan.mixer(seed), batching, position, seed)
        opener = functools.partial(plan.open, source_seed)
        if not (plan.is_async or plan.contexts):
            return plain_feed(plan.source, opener, cutter, source_seed, self.live)
        if not plan.is_async:
            opener = functools.partial(plan.off_the_loop, source_seed)
        on_caller_loop = (plan.on_caller_loop or bool(plan.contexts)) and not self._own_loop
        return TaskFeed(
            plan.source, opener, cutter, source_seed, self.live, on_caller_loop, plan.contexts
        )

    def sample_seed(self, seed: int, epoch: int) -> int:
        return derive_seed("samples", seed, epoch, self.plan.rank)

    def layout(self) -> dict[str, Any]:
        return super().layout() | {"rank": self.plan.rank, "ranks": self.plan.world_size}

    def fingerprint(self) -> str:
        steps = "".join(".filter" if step.filters else ".map" for step in self.plan.steps)
        return f"stream.shuffle({self.plan.buffer_size}){steps}"

    def why_not_resumable(self) -> str | None:
        if self.batching.max_wait is not None:
            return "with max_wait, where a batch ends depends on timing"
        return None if has_state(self.source) else self.plan.why_not_replayable()

    def _nested(self) -> list[Any]:
        return []

    def contexts(self) -> tuple[Any, ...]:
        return self.plan.contexts


def schedule_for(sampler: Any, batching: Batching) -> Schedule:
    """The schedule for a sampler, or for a batch sampler if `batching.size` is None."""
    if batching.size is None and _iterates_like(sampler, BatchSampler):
        inner = Batching(sampler.batch_size, sampler.drop_last, spares=batching.spares)
        return schedule_for(sampler.sampler, inner)
    if batching.size and (type(sampler) in (list, tuple, range) or isinstance(sampler, np.ndarray)):
        sampler = ListedSampler(sampler)
    if _iterates_like(sampler, IndexSampler if batching.size else BucketBatchSampler):
        distributed = isinstance(sampler, DistributedSampler)
        return (DistributedSchedule if distributed else IndexedSchedule)(sampler, batching)
    if not (hasattr(sampler, "__aiter__") or hasattr(sampler, "__iter__")):
        raise TypeError(f"a sampler must be iterable, which {type(sampler).__name__} is not")
    return PulledSchedule(sampler, batching)


def _iterates_like(sampler: Any, kind: Any) -> bool:
    """Whether it is a `kind`, and no subclass has changed what it yields."""
    methods = "__iter__", "__aiter__"
    return isinstance(sampler, kind) and all(
        getattr(type(sampler), name) is getattr(kind, name) for name in methods
    )
