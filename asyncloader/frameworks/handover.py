"""The copy of a loader that a framework runs. The user's own stays as it is, as torch's would."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from asyncloader.collate import default_convert
from asyncloader.datasets.base import Dataset
from asyncloader.datasets.streams.plan import StreamPlan, is_stream, plan_for
from asyncloader.frameworks.counter import FrameworkCounter
from asyncloader.loader.data_loader import DataLoader
from asyncloader.runtime.loop import run_blocking
from asyncloader.runtime.reprs import is_ours
from asyncloader.samplers.batch import BatchSampler, is_async_sampler
from asyncloader.samplers.distributed import DistributedSampler
from asyncloader.samplers.stock import (
    TORCHS_RANDOM_SAMPLERS,
    is_stock_batcher,
    is_torchs,
    layers_of,
)

C = TypeVar("C", bound=FrameworkCounter)

Broadcast = Callable[[Any], Any]
"""Gives every rank the first one's value."""


class Order(NamedTuple):
    """The loader's arguments that decide its batches. A `batch_sampler` stands alone."""

    sampler: Any = None
    batch_size: int | None = None
    drop_last: bool = False
    batch_sampler: Any = None

    @classmethod
    def of(cls, loader: Any) -> "Order":
        """Of our loader or of torch's, with a stock batch sampler taken apart."""
        batches = loader.batch_sampler
        if is_stock_batcher(batches):
            return cls(batches.sampler, batches.batch_size, batches.drop_last)
        if batches is not None:
            return cls(batch_sampler=batches)
        return cls(loader.sampler, loader.batch_size, loader.drop_last)


UNBATCHED = Order()
"""A stream's samples one by one, for the framework to put into batches."""


def is_loader(value: Any) -> bool:
    return issubclass(type(value), DataLoader)  # `isinstance` believes a wrapper's `__class__`


def is_sharded(loader: DataLoader) -> bool:
    """Whether its sampler or its stream says that it gives one rank's share."""
    if is_stream(loader.dataset):
        return _is_share(plan_for(loader.dataset))
    feed = loader._parts.feed
    return feed.in_lockstep() or isinstance(feed.our_sampler(), DistributedSampler)


def _is_share(plan: StreamPlan) -> bool:
    return plan.world_size > 1 or any(map(_is_share, plan.members))


def hand_over(
    loader: DataLoader,
    counter_type: type[C],
    order: Order | None = None,
    *,
    dataset: Any = None,
    device: Any = None,
    arrays: bool = False,
    broadcast: Broadcast | None = None,
) -> tuple[DataLoader, C]:
    """A copy that goes on where `loader` is, and gives tensors unless `arrays` will do.

    With `broadcast`, all ranks take the first one's seeds, as they must to share one order.
    """
    settings, seed = DataLoader.__getstate__(loader)
    if order:
        settings |= order._asdict()
        if order.sampler is not None and order.batch_size is not None:
            settings["batch_sampler"] = BatchSampler(
                order.sampler, order.batch_size, order.drop_last
            )
        if order is UNBATCHED:
            settings["collate_fn"] = default_convert
    if dataset is not None:
        settings["dataset"] = dataset
    own = loader._own
    if own.output is None and not arrays and _would_give_tensors(loader):
        own = own._replace(output="torch")
    if own.device is None and own.output != "numpy":
        own = own._replace(device=device)
    before = loader._in_use
    start = before.remaining(1 << 62).start, seed, _order_seed(loader)
    epoch, seed, order_seed = broadcast(start) if broadcast else start

    copy: DataLoader = object.__new__(type(loader))
    vars(copy).update(settings, _own=own)
    copy._build(seed, counter_type)
    counter = copy._counter
    assert isinstance(counter, counter_type)
    counter.start(epoch, order_seed)
    if before.is_resuming():
        counter.load(before.save())
    loader._in_use = counter
    return copy, counter


def _would_give_tensors(loader: DataLoader) -> bool:
    """Arrays from a `collate_fn` and a dataset that were both written for torch are meant so."""
    collate = getattr(loader.collate_fn, "func", loader.collate_fn)
    return is_ours(collate) or isinstance(loader.dataset, Dataset)


def _order_seed(loader: DataLoader) -> int:
    inner = layers_of(loader._parts.feed.source)[-1]
    if is_torchs(inner, *TORCHS_RANDOM_SAMPLERS) and inner.generator is not None:
        return int(inner.generator.initial_seed())
    return loader._counter.order_seed


def iterable(sampler: Any) -> Any:
    """The sampler in a form that a framework can go through, which an async one is not."""
    return Opaque(sampler) if is_async_sampler(sampler) else sampler


class Opaque:
    """A sampler or batch sampler, async or not, that others can only go through."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self.batch_size = getattr(sampler, "batch_size", None)
        self.drop_last = getattr(sampler, "drop_last", False)

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._awaited() if is_async_sampler(self._sampler) else iter(self._sampler)

    def _awaited(self) -> Iterator[Any]:
        items, end = aiter(self._sampler), object()

        async def following() -> Any:
            return await anext(items, end)

        while (item := run_blocking(following())) is not end:
            yield item
