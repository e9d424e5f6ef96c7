"""Checking a loader's arguments, and turning them into its parts."""

from typing import Any

import numpy as np

from asyncloader.datasets.streams.plan import is_stream, plan_for
from asyncloader.loader.feeds.base import Batching, Feed
from asyncloader.loader.feeds.indexed import DistributedFeed, IndexedFeed
from asyncloader.loader.feeds.pulled import PulledFeed, StreamFeed
from asyncloader.loader.feeds.replayed import ReplayedFeed
from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.states import has_state
from asyncloader.samplers.base import IndexSampler
from asyncloader.samplers.batch import BatchSampler, is_async_sampler
from asyncloader.samplers.bucket import BucketBatchSampler
from asyncloader.samplers.distributed import DistributedSampler
from asyncloader.samplers.random import RandomSampler
from asyncloader.samplers.rewinding import rewinder_for
from asyncloader.samplers.sequential import ListedSampler, SequentialSampler
from asyncloader.samplers.stock import LISTS, layers_of


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def optional_count(name: str, value: int | None) -> int | None:
    return None if value is None else whole_number(name, value)


def seconds(name: str, value: Any) -> float:
    require(isinstance(value, int | float) and value >= 0, f"{name} must be >= 0 s, not {value!r}")
    return float(value)


def choose_samplers(
    dataset: Any,
    batch_size: int | None,
    shuffle: bool | None,
    sampler: Any,
    batch_sampler: Any,
    drop_last: bool,
) -> tuple[Any, Any]:
    """The loader's `sampler` and `batch_sampler`, filled in as torch does."""
    require(batch_size is not None or not drop_last, "batch_size=None excludes drop_last")
    if is_stream(dataset):
        require(not shuffle, "a stream excludes shuffle=True; use its .shuffle(buffer_size)")
        require(sampler is None and batch_sampler is None, "a stream excludes samplers")
        return None, None
    require(sampler is None or not shuffle, "sampler excludes shuffle")
    if batch_sampler is not None:
        require(
            batch_size == 1 and not shuffle and sampler is None and not drop_last,
            "batch_sampler excludes batch_size, shuffle, sampler and drop_last",
        )
        return None, batch_sampler
    if sampler is None:
        if not hasattr(dataset, "__len__"):
            raise TypeError(f"{type(dataset).__name__} has no __len__, so it needs a sampler")
        sampler = RandomSampler(dataset) if shuffle else SequentialSampler(dataset)
    return sampler, None if batch_size is None else BatchSampler(sampler, batch_size, drop_last)


def choose_feed(
    dataset: Any, sampler: Any, batch_sampler: Any, batching: Batching, on_thread: bool
) -> Feed:
    if is_stream(dataset):
        require(not batching.spares, 'a stream has no indices for on_error="replace"; use "skip"')
        return StreamFeed(dataset, plan_for(dataset), batching, on_thread)
    require(batching.max_wait is None, "max_wait is for streams; an indexed dataset never runs dry")
    if batch_sampler is None:
        return _sampler_feed(sampler, batching, on_thread)
    return _sampler_feed(batch_sampler, Batching(None, spares=batching.spares), on_thread)


def _sampler_feed(sampler: Any, batching: Batching, on_thread: bool) -> Feed:
    """The feed of a sampler, or of a batch sampler if `batching.size` is None."""
    if batching.size is None and _iterates_like(sampler, BatchSampler):
        inner = Batching(sampler.batch_size, sampler.drop_last, spares=batching.spares)
        return _sampler_feed(sampler.sampler, inner, on_thread)
    if batching.size and (type(sampler) in (list, tuple, range) or isinstance(sampler, np.ndarray)):
        sampler = ListedSampler(sampler)
    if _iterates_like(sampler, IndexSampler if batching.size else BucketBatchSampler):
        distributed = isinstance(sampler, DistributedSampler)
        return (DistributedFeed if distributed else IndexedFeed)(sampler, batching)
    if not (hasattr(sampler, "__aiter__") or hasattr(sampler, "__iter__")):
        raise TypeError(f"a sampler must be iterable, which {type(sampler).__name__} is not")
    if not (type(sampler) in LISTS or has_state(sampler) or is_async_sampler(sampler)) and (
        rewinder := rewinder_for(layers_of(sampler)[-1])
    ):
        return ReplayedFeed(sampler, rewinder, batching, on_thread)
    return PulledFeed(sampler, batching, on_thread)


def _iterates_like(sampler: Any, kind: Any) -> bool:
    """Whether it is a `kind`, and no subclass has changed what it yields."""
    methods = "__iter__", "__aiter__"
    return isinstance(sampler, kind) and all(
        getattr(type(sampler), name) is getattr(kind, name) for name in methods
    )
