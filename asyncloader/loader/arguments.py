"""Checking a loader's arguments, and turning them into its parts."""

from typing import Any

from asyncloader.datasets.streams.plan import is_stream, plan_for
from asyncloader.loader.feeds.cutter import Batching
from asyncloader.loader.schedules import Schedule, StreamSchedule, schedule_for
from asyncloader.runtime.indices import whole_number
from asyncloader.samplers.batch import BatchSampler
from asyncloader.samplers.random import RandomSampler
from asyncloader.samplers.sequential import SequentialSampler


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


def choose_schedule(
    dataset: Any, sampler: Any, batch_sampler: Any, batching: Batching, runner: Any
) -> Schedule:
    if is_stream(dataset):
        require(not batching.spares, 'a stream has no indices for on_error="replace"; use "skip"')
        return StreamSchedule(dataset, plan_for(dataset), batching, own_loop=runner == "thread")
    require(batching.max_wait is None, "max_wait is for streams; an indexed dataset never runs dry")
    if batch_sampler is None:
        return schedule_for(sampler, batching)
    return schedule_for(batch_sampler, Batching(None, spares=batching.spares))
