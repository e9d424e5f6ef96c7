"""The map-style dataset protocol."""

import copy
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Sized
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from asyncloader.datasets.blocking import BatchMethod, BlockingDataset
from asyncloader.datasets.recipe import Recipe
from asyncloader.runtime.reprs import is_ours, summary
from asyncloader.runtime.threads import ThreadPool

if TYPE_CHECKING:
    import typing_extensions

    from asyncloader.datasets.combinators import ConcatDataset, Subset

    # Few arguments tell a sample's type, so without a default datasets would need annotating.
    T_co = typing_extensions.TypeVar("T_co", covariant=True, default=Any)
else:
    T_co = TypeVar("T_co", covariant=True)

P = ParamSpec("P")
T = TypeVar("T")

# Constructors wait for calls on the blocking pool, so many at once there would wait for ever.
_opening_pool = ThreadPool("asyncloader-opening", 8)


class Dataset(Generic[T_co]):
    """The base class for a dataset whose samples are read by index.

    Define `async def __getitem__` and, for the default samplers, `__len__`. A plain `def
    __getitem__` works too. An optional `__getitems__(indices)`, async or not, returns a whole
    batch's samples as a list. `a + b` makes a `ConcatDataset`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Python would otherwise iterate through __getitem__, making coroutines without end.
        if inspect.iscoroutinefunction(vars(cls).get("__getitem__")) and not hasattr(
            cls, "__iter__"
        ):
            cls.__iter__ = None  # type: ignore[attr-defined]

    if TYPE_CHECKING:  # a subclass's may be async or plain, and may call the index anything

        def __getitem__(self, index: Any, /) -> Any: ...

    else:

        async def __getitem__(self, index):
            raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

        __getitems__ = BatchMethod()

    def __add__(self, other: "Dataset[T_co]") -> "ConcatDataset[T_co]":
        from asyncloader.datasets.combinators import ConcatDataset

        return ConcatDataset([self, other])

    def where(self, mask: ArrayLike) -> "Subset[T_co]":
        """The `Subset` for which `mask`, which has one boolean for each sample, is true."""
        from asyncloader.datasets.combinators import subset_at

        booleans, size = np.asarray(mask), len(cast(Sized, self))
        if booleans.dtype != bool:
            raise TypeError(
                f"where takes booleans, not {booleans.dtype}; for indices, use Subset(dataset, ...)"
            )
        if booleans.shape != (size,):
            raise ValueError(
                f"where takes one boolean for each of the {size:,} samples, "
                f"not the shape {booleans.shape}"
            )
        return subset_at(self, np.flatnonzero(booleans))

    def map(self, function: Callable[[Any], Any]) -> "ReadyDataset[Any]":
        """A dataset whose samples have gone through a function, which may be async."""
        from asyncloader.datasets.combinators import MappedDataset

        return MappedDataset(self, function)

    def blocking(self) -> BlockingDataset[T_co]:
        """The same samples for code that cannot await: its `[index]` returns the sample itself."""
        return BlockingDataset(self)


class ReadyDataset(Dataset[T_co]):
    """A built-in dataset, which gives the loader a recipe instead of being called."""

    @classmethod
    async def open(cls: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Build the dataset without blocking the loop. Takes the constructor's arguments."""
        return await _opening_pool.run(lambda: cls(*args, **kwargs))

    def with_transform(self, transform: Callable[[Any], Any] | None) -> Self:
        """A copy with another transform. It shares the index, and costs next to nothing.

        For a dataset that takes no `transform`, such as a `TensorDataset`, use `map`.
        """
        return self._with("transform", transform)

    def __repr__(self) -> str:
        size = f"{len(self):,} samples" if knows_its_length(self) else ""
        return summary(self, size, self._details())

    def _measured(self) -> Iterable[Any]:
        """The other datasets that `__len__` asks for their length."""
        return ()

    def _details(self) -> dict[str, Any]:
        """What `repr` shows, unless it is None."""
        return {name: vars(self).get(name) for name in ("transform", "target_transform")}

    def _with(self, name: str, transform: Any) -> Self:
        """A copy that has `transform` under one of the names that datasets have for them."""
        if not hasattr(self, name):
            raise TypeError(f"{type(self).__name__} has no {name}; use dataset.map(function)")
        other = copy.copy(self)
        setattr(other, name, transform)
        return other

    def _recipe(self, fused: bool) -> Recipe:
        """Make a recipe from the dataset's present attributes; called for every iteration.

        With `fused`, the samples go straight to `default_collate`: they may hold `Deferred`
        arrays, and a bulk recipe may do the collating.
        """
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    async def __getitem__(self, index: Any, /) -> T_co:
        sample: T_co = await self._recipe(fused=False).load(index)
        return sample

    async def __aiter__(self) -> AsyncIterator[T_co]:
        for index in range(len(self)):
            yield await self[index]


def knows_its_length(dataset: Any) -> bool:
    """Whether `len` runs none of the user's code, which might read files or ask a database."""
    if isinstance(dataset, ReadyDataset) and is_ours(type(dataset).__len__):
        return all(map(knows_its_length, dataset._measured()))
    return type(dataset) in (list, tuple, range, np.ndarray)
