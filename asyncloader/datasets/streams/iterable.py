"""The stream protocol and its operators."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from asyncloader.datasets.base import Dataset, T_co
from asyncloader.datasets.blocking import is_called_by_torch, samples_blocking
from asyncloader.datasets.streams.plan import StreamPlan, plan_for
from asyncloader.datasets.streams.source import StreamSource
from asyncloader.runtime.imports import when_imported
from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.ranks import find_rank
from asyncloader.runtime.reprs import shown_dataset
from asyncloader.runtime.steps import Where, foreign_step

if TYPE_CHECKING:
    from asyncloader.datasets.streams.chain import ChainDataset


class IterableDataset(Dataset[T_co]):
    """Samples in a stream. Define `async def __aiter__` as a generator, or a plain `__iter__`.

    Set `live = True` if what is taken from it is gone, as from a queue: a loader that is left
    early then keeps what it has taken for its next iteration, instead of starting over.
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
        """Give any iterable, async or not, the operators below."""
        return _Derived(plan_for(source))

    def map(self, function: Callable[[Any], Any]) -> "IterableDataset[Any]":  # type: ignore[override]
        """Apply a function, sync or async, to many samples at once, keeping their order."""
        return self._with_step(function, filters=False)

    def filter(self, predicate: Callable[[Any], Any]) -> "IterableDataset[T_co]":
        """Keep the samples for which a function, sync or async, is true. Batches stay full."""
        return self._with_step(predicate, filters=True)

    def shuffle(self, buffer_size: int) -> "IterableDataset[T_co]":
        """Shuffle through a buffer, by the loader's seed and epoch."""
        plan = self._plan()
        total = plan.buffer_size + whole_number("buffer_size", buffer_size)
        return _Derived(replace(plan, buffer_size=total))

    def shard(
        self, rank: int | None = None, world_size: int | None = None
    ) -> "IterableDataset[T_co]":
        """Keep one rank's share. The defaults are found as for `DistributedSampler`."""
        return _Derived(self._plan().shard(*find_rank(rank, world_size)))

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


# torch's loader and the frameworks tell a stream by this class.
when_imported("torch.utils.data", lambda data: data.IterableDataset.register(IterableDataset))


class _Derived(IterableDataset[Any]):
    def __init__(self, plan: StreamPlan) -> None:
        self._given = plan

    def __len__(self) -> int:
        plan = self._given
        if any(step.filters for step in plan.steps) or (
            plan.ready is not None and plan.world_size > 1
        ):
            raise TypeError("the length of a filtered stream or a share of shards is not known")
        return len(range(plan.rank, len(plan.source), plan.world_size))

    def __repr__(self) -> str:
        """The operators, in the order in which they run."""
        plan = self._given
        parts = [repr(shown_dataset(plan.source))]
        parts += [f"shard({plan.rank}, {plan.world_size})"] * (plan.world_size > 1)
        parts += [f"shuffle({plan.buffer_size})"] * (plan.buffer_size > 0)
        parts += ["filter(...)" if step.filters else "map(...)" for step in plan.steps]
        return ".".join(parts)

    def _own_plan(self) -> StreamPlan:
        return self._given


class _Blocking(_Derived):
    def __iter__(self) -> Iterator[Any]:
        return samples_blocking(self)
