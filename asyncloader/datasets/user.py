"""The recipe for any map-style dataset, ours or a user's."""

from collections.abc import Callable, Sequence
from typing import Any

from asyncloader.collate.digest import digest
from asyncloader.datasets.base import Dataset, ReadyDataset
from asyncloader.datasets.blocking import BlockingDataset, is_batch_method
from asyncloader.datasets.combined import Concatenated, Remapped
from asyncloader.datasets.recipe import Recipe, WholeBatch, as_list
from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.replacement import replaces_torchvision
from asyncloader.runtime.steps import Step, Where
from asyncloader.runtime.torch import imported_torch


def recipe_for(dataset: Any, fused: bool) -> Recipe:
    if type(dataset) is BlockingDataset:
        return recipe_for(dataset.dataset, fused)
    if isinstance(dataset, ReadyDataset) and not overrides_loading(type(dataset)):
        recipe = dataset._recipe(fused)
    elif type(dataset) in (list, tuple, range):
        recipe = _InMemory(dataset)
    elif type(dataset) is getattr(imported_torch(".utils.data"), "Subset", None):
        recipe = Remapped(recipe_for(dataset.dataset, fused), dataset.indices)
    else:
        recipe = _replacement(dataset, fused) or _UsersMethods(dataset)
    if hasattr(dataset, "__aenter__"):
        recipe.contexts = (*recipe.contexts, dataset)
    return recipe


def is_plain_dataset(dataset: Any) -> bool:
    """Whether `dataset[index]` is all that there is to loading a sample."""
    if type(dataset) is BlockingDataset or hasattr(dataset, "__aenter__"):
        return False
    # A subclass of a built-in dataset may return the coroutine of the method that it overrides.
    return not (isinstance(dataset, ReadyDataset) or is_async(dataset.__getitem__))


def _replacement(dataset: Any, fused: bool) -> Recipe | None:
    """The recipe for one of torchvision's datasets, or for torch's `ConcatDataset` of such."""
    if not replaces_torchvision():
        return None
    from asyncloader.datasets.torchvision_datasets import torchvision_recipe

    if type(dataset) is not imported_torch(".utils.data").ConcatDataset:
        return torchvision_recipe(dataset, fused)
    members = [recipe_for(member, fused) for member in dataset.datasets]
    # A batch is loaded member by member, so the code of two would not run in the batch's order.
    is_ordered = sum(not member.is_replaced() for member in members) <= 1
    gains = any(member.is_replaced() for member in members)
    return _TorchsConcatenation(members, dataset.cumulative_sizes) if is_ordered and gains else None


class _TorchsConcatenation(Concatenated):
    def fingerprint(self) -> str:
        return ""  # as when it is called like any other dataset


def overrides_loading(kind: type) -> bool:
    """Whether a subclass changed how samples load, after the class that wrote the recipe."""
    names = next(
        names
        for names in map(vars, kind.__mro__)
        if not names.keys().isdisjoint({"_recipe", "__getitem__", "__getitems__"})
    )
    return "_recipe" not in names


class _UsersMethods(Recipe):
    """Calls `__getitem__`, or `__getitems__` for a whole batch."""

    def __init__(self, dataset: Any) -> None:
        get = getattr(dataset, "__getitem__", None)
        get_many = getattr(dataset, "__getitems__", None)
        get_many = None if is_batch_method(get_many) else get_many
        if get_many and getattr(type(dataset), "__getitem__", None) in (None, Dataset.__getitem__):
            get = _singly(get_many)
        if get is None:
            raise TypeError(
                f"a dataset needs __getitem__, __aiter__ or __iter__, but {type(dataset).__name__} "
                "has none of them"
            )
        self.steps = (_step(get, dataset),)
        self._whole = (_step(get_many, dataset),) if get_many else ()
        # A subclass of one of our datasets still knows where its samples come from.
        ours = isinstance(dataset, ReadyDataset)
        self._origin = dataset._recipe(fused=False) if ours else Recipe()

    def plan_whole(self, indices: Sequence[Any]) -> WholeBatch | None:
        return WholeBatch(as_list(indices), self._whole) if self._whole else None

    def describe(self, index: Any) -> str:
        return self._origin.describe(index)

    def fingerprint(self) -> str:
        return self._origin.fingerprint()

    def is_plain(self) -> bool:
        return (self._whole or self.steps)[0].where is Where.ON_DEMAND


def _step(method: Callable[[Any], Any], dataset: Any) -> Step:
    where = Where.CALLER_LOOP if is_async(method) else Where.ON_DEMAND
    return Step(method, where, foreign=True, owner=dataset)


def _singly(get_many: Callable[[list[Any]], Any]) -> Callable[[Any], Any]:
    async def get(index: Any) -> Any:
        return (await get_many([index]))[0]

    return get if is_async(get_many) else lambda index: get_many([index])[0]


class _InMemory(Recipe):
    def __init__(self, samples: Sequence[Any]) -> None:
        self._samples = samples
        self.steps = (Step(samples.__getitem__, Where.INLINE),)
        self._many = (Step(samples.__getitem__, Where.CPU),)

    def steps_for(self, items: Sequence[Any]) -> tuple[Step, ...]:
        return self.steps if len(items) <= 4096 else self._many

    def fingerprint(self) -> str:
        return f"{digest(self._samples):08x}"

    def is_plain(self) -> bool:
        return True
