"""A stream and its operators, in the one form that gets run.

However they were chained, sharding comes first, then shuffling, then maps and filters in their
order. So a rank never works on another's records, the shuffle buffer holds raw records, and a
resumed run can replay them without decoding any.
"""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from asyncloader.datasets.recipe import Extended, Recipe, Steps, WholeBatch
from asyncloader.datasets.streams.liveness import known_liveness
from asyncloader.datasets.streams.shuffle import NOTHING, ShuffleBuffer
from asyncloader.datasets.streams.source import Pass, StreamSource
from asyncloader.runtime.own_thread import own_thread
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.tasks import TaskHost
from asyncloader.runtime.torch import imported_torch


def is_torch_stream(dataset: Any) -> bool:
    """By its bases: to `isinstance`, our streams are torch's too."""
    return getattr(imported_torch(".utils.data"), "IterableDataset", None) in type(dataset).__mro__


def _is_stream_dataset(dataset: Any) -> bool:
    return hasattr(type(dataset), "_plan") or is_torch_stream(dataset)


def is_stream(dataset: Any) -> bool:
    if _is_stream_dataset(dataset):
        return True
    indexed = hasattr(dataset, "__getitem__") or hasattr(dataset, "__getitems__")
    return not indexed and (hasattr(dataset, "__aiter__") or hasattr(dataset, "__iter__"))


def plan_for(stream: Any) -> "StreamPlan":
    if hasattr(type(stream), "_plan"):
        plan: StreamPlan = stream._plan()
        return plan
    if not (hasattr(stream, "__aiter__") or hasattr(stream, "__iter__")):
        raise TypeError(f"a stream must be iterable, which {type(stream).__name__} is not")
    return StreamPlan(stream, is_async=hasattr(stream, "__aiter__"))


class Unchanged(Recipe):
    """For records that are samples already."""

    def plan_whole(self, indices: Sequence[Any]) -> WholeBatch:
        return WholeBatch(list(indices), ())


@dataclass(frozen=True)
class StreamPlan:
    source: Any
    is_async: bool
    ready: StreamSource | None = None
    """The source again, if it is one of ours and gives raw records."""
    rank: int = 0
    world_size: int = 1
    buffer_size: int = 0
    steps: Steps = ()

    @property
    def members(self) -> Sequence["StreamPlan"]:
        return self.source._members if isinstance(self.source, StreamSource) else ()

    @property
    def is_bare(self) -> bool:
        """Whether it is a user's stream as it is, with no operator."""
        return self.ready is None and not (self.steps or self.buffer_size or self.world_size > 1)

    @property
    def filters(self) -> bool:
        return any(step.filters for step in self.steps) or any(m.filters for m in self.members)

    @property
    def on_caller_loop(self) -> bool:
        if self.ready is None:
            return self.is_async or bool(self.contexts)
        return any(member.on_caller_loop for member in self.members)

    @property
    def contexts(self) -> tuple[Any, ...]:
        """The datasets to enter. A bare connection or channel is its owner's to open and close."""
        own = _is_stream_dataset(self.source) and hasattr(self.source, "__aenter__")
        return (*(c for member in self.members for c in member.contexts), *[self.source] * own)

    def shard(self, rank: int, world_size: int) -> "StreamPlan":
        rank = self.rank + rank * self.world_size
        return replace(self, rank=rank, world_size=self.world_size * world_size)

    def users_sources(self) -> list[Any]:
        if not self.members or known_liveness(self.source) is not None:
            return [self.source]
        return [source for member in self.members for source in member.users_sources()]

    def is_in_memory(self) -> bool:
        return type(self.source) in (list, tuple, range) or hasattr(self.source, "__array__")

    def why_not_replayable(self) -> str | None:
        """Why starting the source again may not give the same records, if it may not."""
        if self.ready is not None or self.members:
            reason: str | None = self.source._why_not_replayable()
            return reason
        if self.is_in_memory():
            return None
        return f"{type(self.source).__name__} has no state_dict() and load_state_dict()"

    def open_async(self, seed: int, host: TaskHost) -> Any:
        """An async iterator over the source, before sharding and shuffling."""
        if self.ready is not None:
            return self.ready._records(Pass(seed, self.rank, self.world_size, host))
        return aiter(self.source) if self.is_async else self._off_the_loop()

    def shuffle_buffer(self, seed: int) -> ShuffleBuffer:
        rank, world_size = (self.rank, self.world_size) if self.ready is None else (0, 1)
        return ShuffleBuffer(rank, world_size, self.buffer_size, derive_seed("buffer", seed))

    def recipe(self, fused: bool) -> Recipe:
        fused = fused and not self.steps and not self.filters
        base = Unchanged() if self.ready is None else self.ready._recipe(fused)
        return Extended(base, self.steps) if self.steps else base

    async def records(self, seed: int, host: TaskHost) -> AsyncGenerator[Any, None]:
        """The sharded and shuffled records, for a stream that joins this one to others."""
        buffer, source = self.shuffle_buffer(seed), self.open_async(seed, host)
        try:
            async for record in source:
                if (record := buffer.push(record)) is not NOTHING:
                    yield record
        finally:
            if source is not self.source and hasattr(source, "aclose"):
                await source.aclose()
        for record in buffer.drain():
            yield record

    async def _off_the_loop(self) -> AsyncGenerator[Any, None]:
        if self.is_in_memory():
            for record in self.source:
                yield record
            return
        thread = own_thread(self.source, private=True)
        iterator = await thread.run(iter, self.source)
        while (record := await thread.run(next, iterator, NOTHING)) is not NOTHING:
            yield record
