"""Datasets side by side."""

from collections.abc import Sequence
from types import CoroutineType
from typing import Any

from asyncloader.collate.nesting import members_of, rebuild
from asyncloader.datasets.base import ReadyDataset
from asyncloader.datasets.combined import Combined
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.user import recipe_for
from asyncloader.runtime.awaitables import Unawaited


class StackDataset(ReadyDataset[Any]):
    """Sample `i` is a tuple of each dataset's sample `i`, or a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset takes datasets either all by position or all by name")
        self.datasets: Any = args or kwargs
        lengths = list(map(len, members_of(self.datasets)))
        if len(set(lengths)) > 1:
            raise ValueError(f"StackDataset needs datasets of one length, not {lengths}")

    def __len__(self) -> int:
        return len(members_of(self.datasets)[0])

    def _recipe(self, fused: bool) -> Recipe:
        members = [recipe_for(dataset, fused) for dataset in members_of(self.datasets)]
        recipe = _Stacked(members, self.datasets)
        gathers = [member.bulk for member in members if member.bulk and member.bulk.collates]
        if len(gathers) == len(members):
            recipe.bulk = _Stacked(gathers, self.datasets)
            recipe.bulk.collates = True
        return recipe


class _Stacked(Combined):
    def __init__(self, members: Sequence[Recipe], layout: Any) -> None:
        super().__init__(members)
        self.decodes = True
        self._layout = layout

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        return list(zip(*(self.locate_parts(m, indices) for m in self.members), strict=True))

    def must_read(self, items: Sequence[Any]) -> bool:
        return any(must_read for _, _, must_read in items[0])

    async def read(self, item: Any) -> Any:
        return [await self.read_part(part) for part in item]

    def decode(self, raw: Any) -> Any:
        samples = [
            Unawaited(s) if type(s) is CoroutineType else s for s in map(self.decode_part, raw)
        ]
        if Unawaited in map(type, samples):
            return self._await_all(samples)
        return rebuild(self._layout, samples)

    async def _await_all(self, samples: list[Any]) -> Any:
        done = [await s.awaitable if type(s) is Unawaited else s for s in samples]
        return rebuild(self._layout, done)

    def is_light(self, count: int) -> bool:
        return all(member.is_light(count) or not member.decodes for member in self.members)

    def describe(self, index: Any) -> str:
        return "; ".join(filter(None, (member.describe(index) for member in self.members)))
