"""The stream protocol and its operators."""

from abc import ABCMeta
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from asyncloader.datasets.base import Dataset, T_co
from asyncloader.datasets.blocking import is_called_by_torch, samples_blocking
from asyncloader.datasets.streams.mix import Until, mixed
from asyncloader.datasets.streams.plan import StreamPlan, member_plan, plan_for
from asyncloader.datasets.streams.repeat import repeated
from asyncloader.datasets.streams.source import StreamSource
from asyncloader.runtime.imports import when_imported
from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.ranks import find_rank
from asyncloader.runtime.steps import Where, foreign_step
from asyncloader.runtime.torch import refuse_old_torch

if TYPE_CHECKING:
    from asyncloader.datasets.streams.chain import ChainDataset


class IterableDataset(Dataset[T_co]):
    """The base class for a stream: a dataset whose samples come one after another.

    Define `async def __aiter__` as a generator, or a plain `__iter__`. `a + b` makes a
    `ChainDataset`.

    Attributes:
        live: Set it to `True` if what is taken from the stream is gone, as from a queue. A loader
            that is left early then keeps what it has taken for its next iteration.
    """

    def __aiter__(self) -> AsyncIterator[T_co]:
        from asyncloader.loader.data_loader import samples_of

        return samples_of(_Derived(self._own_plan()))

    def __iter__(self) -> Iterator[T_co]:
        """For torch's loader. Other code says that it means to block, with `blocking()`."""
        plan = self._plan()
        if plan.source is self and not plan.is_async:  # a later base class has the samples
            return super().__iter__()  # type: ignore[misc, no-any-return]
        if not is_called_by_torch():
            raise TypeError(
                f"{type(self).__name__} is an async stream: go through it with `async for`, or "
                "through its blocking() with `for`"
            )
        return samples_blocking(self)

    def __getitem__(self, index: Any, /) -> Any:
        if is_called_by_torch():
            refuse_old_torch("give a stream to torch's loader")
        raise TypeError(f"{type(self).__name__} is a stream: go through it with `async for`")

    def __add__(self, other: Any) -> "ChainDataset":  # type: ignore[override]
        from asyncloader.datasets.streams.chain import ChainDataset

        return ChainDataset([self, other])

    def blocking(self) -> "IterableDataset[T_co]":  # type: ignore[override]
        """The same samples for code that cannot await: `for` goes through them."""
        return _Blocking(self._plan())

    def where(self, mask: Any) -> NoReturn:
        raise TypeError(f"{type(self).__name__} is a stream: use filter(predicate)")

    @staticmethod
    def from_iterable(source: AsyncIterable[Any] | Iterable[Any]) -> "IterableDataset[Any]":
        """Make a stream of any iterable, async or not, so that it has `map` and the rest."""
        return _Derived(plan_for(source))

    @staticmethod
    def mix(
        streams: Iterable[Any], weights: Iterable[float] | None = None, *, until: Until = "all"
    ) -> "IterableDataset[Any]":
        """Take each sample from one of the streams, drawn by weight and by the loader's seed.

        Args:
            streams: Each keeps its own order and operators.
            weights: One number for each stream, in any scale. By default they are equal.
            until: "all" goes on with the others when a stream ends, and "first" stops there.
        """
        return _Derived(mixed(streams, weights, until))

    def repeat(self, times: int | None = None) -> "IterableDataset[T_co]":
        """Go through the stream `times` times, or without end. Each pass is shuffled anew."""
        plan = member_plan(self)
        times = None if times is None else whole_number("times", times)
        if times != 1 and plan.has_one_pass():
            raise ValueError(
                "a generator, an iterator or a live stream cannot be repeated; use a list, or a "
                "class whose __iter__ or __aiter__ starts over"
            )
        return _Derived(repeated(plan, times))

    def map(self, function: Callable[[Any], Any]) -> "IterableDataset[Any]":  # type: ignore[override]
        """Apply a function, sync or async, to many samples at once, keeping their order."""
        return self._with_step(function, filters=False)

    def filter(self, predicate: Callable[[Any], Any]) -> "IterableDataset[T_co]":
        """Keep the samples for which a function, sync or async, is true. Batches stay full."""
        return self._with_step(predicate, filters=True)

    def shuffle(self, buffer_size: int) -> "IterableDataset[T_co]":
        """Shuffle through a buffer, by the loader's seed and epoch."""
        return _Derived(self._plan().shuffle(whole_number("buffer_size", buffer_size)))

    def shard(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        epoch_size: int | None = None,
    ) -> "IterableDataset[T_co]":
        """Keep one rank's share of the stream.

        Args:
            rank, world_size: This rank and the number of ranks. By default they come from torch's
                process group, or else from `RANK` and `WORLD_SIZE`.
            epoch_size: The number of samples in an epoch, over all ranks. Every rank then gives an
                equal part of it: a longer share is cut, and a shorter one starts again.
        """
        rank, world_size = find_rank(rank, world_size)
        if epoch_size is None:
            return _Derived(self._plan().shard(rank, world_size))
        plan = member_plan(self).shard(rank, world_size)
        limit = -(-whole_number("epoch_size", epoch_size) // world_size)
        return _Derived(replace(repeated(plan, 1 if plan.has_one_pass() else None), limit=limit))

    def _with_step(self, function: Callable[[Any], Any], filters: bool) -> "IterableDataset[Any]":
        if not callable(function):
            raise TypeError(f"expected a function, not {type(function).__name__}")
        plan, step = self._plan(), replace(foreign_step(function, Where.BLOCKING), filters=filters)
        return _Derived(replace(plan, steps=(*plan.steps, step)))

    def _plan(self) -> StreamPlan:
        if type(self).__aiter__ is IterableDataset.__aiter__:
            return self._own_plan()
        return StreamPlan(self, is_async=True)

    def _own_plan(self) -> StreamPlan:
        if isinstance(self, StreamSource):
            return StreamPlan(self, is_async=True, ready=self, buffer_size=self._shuffle_buffer)
        if type(self).__iter__ is IterableDataset.__iter__ and not hasattr(super(), "__iter__"):
            raise NotImplementedError(f"{type(self).__name__} must define __aiter__ or __iter__")
        return StreamPlan(self, is_async=False)


def _register_with_torch(data: ModuleType) -> None:
    """torch's loader and the frameworks tell a stream by this class. In old ones, it is no ABC."""
    if isinstance(data.IterableDataset, ABCMeta):
        data.IterableDataset.register(IterableDataset)


when_imported("torch.utils.data", _register_with_torch)


class _Derived(IterableDataset[Any]):
    def __init__(self, plan: StreamPlan) -> None:
        self._given = plan

    def __len__(self) -> int:
        return self._given.length()

    def __repr__(self) -> str:
        return self._given.outline()

    def _own_plan(self) -> StreamPlan:
        return self._given


class _Blocking(_Derived):
    def __iter__(self) -> Iterator[Any]:
        return samples_blocking(self)
