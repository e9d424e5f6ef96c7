"""Streams end to end."""

import contextlib
import itertools
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from typing import Any

from asyncloader.datasets.blocking import is_called_by_torch, samples_blocking
from asyncloader.datasets.combined import Numbered
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.iterable import IterableDataset
from asyncloader.datasets.streams.plan import StreamPlan, is_stream, member_plan
from asyncloader.datasets.streams.source import Pass, StreamSource
from asyncloader.runtime.reprs import shown_dataset, summary
from asyncloader.runtime.seeds import derive_seed


class ChainDataset(StreamSource, IterableDataset[Any]):
    """The samples of each stream in turn."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not all(map(is_stream, self.datasets)):
            raise TypeError("ChainDataset joins streams; for indexed datasets use ConcatDataset")
        self._members = list(map(member_plan, self.datasets))

    def __len__(self) -> int:
        return sum(map(len, self.datasets))

    def __repr__(self) -> str:
        return summary(self, "", {"datasets": list(map(shown_dataset, self.datasets))})

    def _own_plan(self) -> StreamPlan:
        is_plain = all(m.is_bare and not (m.is_async or m.contexts) for m in self._members)
        if is_plain and self._why_not_replayable():  # so it runs on demand, as torch's does
            return StreamPlan(self, is_async=False)
        return super()._own_plan()

    def __iter__(self) -> Iterator[Any]:
        if is_called_by_torch():
            return samples_blocking(self)
        if any(member.is_async or not member.is_bare for member in self._members):
            return super().__iter__()
        return itertools.chain.from_iterable(member.source for member in self._members)

    async def _records(self, this_pass: Pass) -> AsyncGenerator[Any, None]:
        seed, rank, world_size = this_pass.seed, this_pass.rank, this_pass.world_size
        for number, plan in enumerate(self._members):
            # Starting each member's deal at another rank keeps the shares even.
            share = plan.shard((rank + number) % world_size, world_size)
            records = share.records(this_pass._replace(seed=derive_seed(seed, number)))
            async with contextlib.aclosing(records):
                async for record in records:
                    yield number, record

    def _plain_members(self) -> Sequence[StreamPlan]:
        return self._members if type(self).__iter__ is ChainDataset.__iter__ else ()

    def _recipe(self, fused: bool) -> Recipe:
        return Numbered([plan.recipe(fused) for plan in self._members])

    def _why_not_replayable(self) -> str | None:
        for number, plan in enumerate(self._members):
            if plan.why_not_replayable():
                name = type(plan.source).__name__
                return f"a ChainDataset replays its members, and member {number}, {name}, cannot be"
        return None
