"""The map-style dataset protocol."""

import inspect
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from asyncloader.datasets.recipe import Recipe
from asyncloader.runtime.threads import ThreadPool

if TYPE_CHECKING:
    from asyncloader.datasets.combinators import ConcatDataset

T_co = TypeVar("T_co", covariant=True)

# Constructors wait for calls on the blocking pool, so many at once there would wait for ever.
_opening_pool = ThreadPool("asyncloader-opening", 8)


class Dataset(Generic[T_co]):
    """Samples by index. Define `async def __getitem__` and, for the default samplers, `__len__`.

    A plain `def __getitem__` works too. An optional `__getitems__(indices)`, async or not,
    returns a whole batch's samples as a list.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Python would otherwise iterate through __getitem__, making coroutines without end.
        if inspect.iscoroutinefunction(vars(cls).get("__getitem__")) and not hasattr(
            cls, "__iter__"
        ):
            cls.__iter__ = None  # type: ignore[attr-defined]

    async def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: "Dataset[T_co]") -> "ConcatDataset[T_co]":
        from asyncloader.datasets.combinators import ConcatDataset

        return ConcatDataset([self, other])


class ReadyDataset(Dataset[T_co]):
    """A dataset of this package, which gives the loader a recipe instead of being called."""

    @classmethod
    async def open(cls, *args: Any, **options: Any) -> Self:
        """Build the dataset without blocking the loop. Takes the constructor's arguments."""
        return await _opening_pool.run(lambda: cls(*args, **options))

    def _recipe(self, fused: bool) -> Recipe:
        """Make a recipe from the dataset's present attributes; called for every iteration.

        With `fused`, the samples go straight to `default_collate`: they may hold `Deferred`
        arrays, and a bulk recipe may do the collating.
        """
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    async def __getitem__(self, index: Any) -> T_co:
        sample: T_co = await self._recipe(fused=False).load(index)
        return sample

    async def __aiter__(self) -> AsyncIterator[T_co]:
        for index in range(len(self)):
            yield await self[index]
