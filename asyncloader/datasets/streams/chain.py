"""Streams end to end."""

import contextlib
from collections.abc import AsyncGenerator, Iterable
from typing import Any

from asyncloader.datasets.combined import OneOf
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.iterable import IterableDataset
from asyncloader.datasets.streams.plan import is_stream, plan_for
from asyncloader.datasets.streams.source import StreamSource
from asyncloader.runtime.seeds import derive_seed


class ChainDataset(StreamSource, IterableDataset[Any]):
    """The samples of each stream in turn."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not all(map(is_stream, self.datasets)):
            raise TypeError("ChainDataset joins streams; for indexed datasets use ConcatDataset")
        self._plans = list(map(plan_for, self.datasets))
        self._on_caller_loop = any(plan.on_caller_loop for plan in self._plans)
        self._filters = any(plan.filters for plan in self._plans)
        self._contexts = tuple(context for plan in self._plans for context in plan.contexts)
        self.live = any(plan.is_live() for plan in self._plans)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))

    async def _records(self, seed: int, rank: int, world_size: int) -> AsyncGenerator[Any, None]:
        for number, plan in enumerate(self._plans):
            # Starting each member's deal at another rank keeps the shares even.
            share = plan.shard((rank + number) % world_size, world_size)
            async with contextlib.aclosing(share.records(derive_seed(seed, number))) as records:
                async for record in records:
                    yield number, record

    def _recipe(self, fused: bool) -> Recipe:
        return _Chained([plan.recipe(fused) for plan in self._plans])

    def _why_not_replayable(self) -> str | None:
        for number, plan in enumerate(self._plans):
            if plan.why_not_replayable():
                name = type(plan.source).__name__
                return f"a ChainDataset replays its members, and member {number}, {name}, cannot be"
        return None


class _Chained(OneOf):
    def route(self, index: Any) -> tuple[int, Any]:
        number, record = index
        return number, record
