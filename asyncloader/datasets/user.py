"""The recipe for any map-style dataset, ours or a user's."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from asyncloader.collate.digest import digest
from asyncloader.datasets.base import Dataset, ReadyDataset
from asyncloader.datasets.recipe import Recipe, as_list
from asyncloader.datasets.remapped import Remapped
from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.threads import lane_for

_overlapping = ContextVar("asyncloader.overlapping", default=False)


@contextlib.contextmanager
def calls_may_overlap(allowed: bool) -> Iterator[None]:
    """Say whether the recipes made meanwhile, however nested, may call a sync dataset at once."""
    token = _overlapping.set(allowed)
    try:
        yield
    finally:
        _overlapping.reset(token)


def recipe_for(dataset: Any, fused: bool) -> Recipe:
    if isinstance(dataset, ReadyDataset) and not _overrides_loading(type(dataset)):
        recipe = dataset._recipe(fused)
    elif type(dataset) in (list, tuple, range):
        recipe = _InMemory(dataset)
    elif type(dataset) is getattr(sys.modules.get("torch.utils.data"), "Subset", None):
        recipe = Remapped(recipe_for(dataset.dataset, fused), dataset.indices)
    else:
        recipe = _users_recipe(dataset)
    if hasattr(dataset, "__aenter__"):
        recipe.contexts = (*recipe.contexts, dataset)
        recipe.on_caller_loop = True
    return recipe


def _overrides_loading(kind: type) -> bool:
    """Whether a subclass changed how samples load, after the class that wrote the recipe."""
    names = next(
        names
        for names in map(vars, kind.__mro__)
        if not names.keys().isdisjoint({"_recipe", "__getitem__", "__getitems__"})
    )
    return "_recipe" not in names


def _users_recipe(dataset: Any) -> Recipe:
    get = getattr(dataset, "__getitem__", None)
    get_many = getattr(dataset, "__getitems__", None)
    if get_many and getattr(type(dataset), "__getitem__", None) in (None, Dataset.__getitem__):
        get = _singly(get_many)
    if get is None:
        raise TypeError(
            f"a dataset needs __getitem__, __aiter__ or __iter__, but {type(dataset).__name__} "
            "has none of them"
        )
    recipe = _Calls(dataset, get)
    if get_many:
        recipe.bulk = _CallsInBulk(dataset, get_many)
    if isinstance(dataset, ReadyDataset):
        recipe.origin = dataset._recipe(fused=False)
    recipe.on_caller_loop = is_async(get) or is_async(get_many)
    return recipe


def _singly(get_many: Callable[[list[Any]], Any]) -> Callable[[Any], Any]:
    async def get(index: Any) -> Any:
        return (await get_many([index]))[0]

    return get if is_async(get_many) else lambda index: get_many([index])[0]


class _Calls(Recipe):
    """Calls a user's method: on the loop if it is async, else on the dataset's own thread."""

    origin = Recipe()
    """What knows where the samples come from, when the user's class derives from one of ours."""

    def __init__(self, dataset: Any, method: Callable[[Any], Any]) -> None:
        self.decodes = self.may_block = not is_async(method)
        if self.decodes and not _overlapping.get():
            self.lane = lane_for(dataset)
        setattr(self, "decode" if self.decodes else "read", method)

    def must_read(self, items: Sequence[Any]) -> bool:
        return not self.decodes

    def describe(self, index: Any) -> str:
        return self.origin.describe(index)

    def fingerprint(self) -> str:
        return self.origin.fingerprint()


class _CallsInBulk(_Calls):
    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        return [as_list(indices)]


class _InMemory(Recipe):
    def __init__(self, samples: Sequence[Any]) -> None:
        self._samples = samples
        self.decode = samples.__getitem__  # type: ignore[method-assign, assignment]

    def is_light(self, count: int) -> bool:
        return count <= 4096

    def fingerprint(self) -> str:
        return f"{digest(self._samples):08x}"
