"""A stream and its operators, in the one form that gets run.

However they were chained, sharding comes first, then shuffling, then maps and filters in their
order. So a rank never works on another's records, the shuffle buffer holds raw records, and a
resumed run can replay them without decoding any.
"""

import asyncio
import contextlib
import sys
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import Any

from asyncloader.datasets.recipe import DEFAULT_WIDTH, Recipe
from asyncloader.datasets.streams.liveness import is_live
from asyncloader.datasets.streams.shuffle import NOTHING, ShuffleBuffer
from asyncloader.datasets.streams.source import StreamSource
from asyncloader.datasets.streams.steps import DROPPED, Step, Steps, Unchanged
from asyncloader.runtime.sample import BatchContext, SampleContext, ambient_seed, current_sample
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.threads import lane_for


def _is_stream_dataset(dataset: Any) -> bool:
    torch_stream = getattr(sys.modules.get("torch.utils.data"), "IterableDataset", ())
    return hasattr(type(dataset), "_plan") or isinstance(dataset, torch_stream)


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


@dataclass(frozen=True)
class StreamPlan:
    source: Any
    is_async: bool
    ready: StreamSource | None = None
    """The source again, if it is one of ours and gives raw records."""
    rank: int = 0
    world_size: int = 1
    buffer_size: int = 0
    steps: tuple[Step, ...] = ()

    @property
    def filters(self) -> bool:
        return any(step.filters for step in self.steps) or (
            self.ready is not None and self.ready._filters
        )

    @property
    def on_caller_loop(self) -> bool:
        return self.is_async if self.ready is None else self.ready._on_caller_loop

    @property
    def contexts(self) -> tuple[Any, ...]:
        """The datasets to enter. A bare connection or channel is its owner's to open and close."""
        own = _is_stream_dataset(self.source) and hasattr(self.source, "__aenter__")
        return (*(() if self.ready is None else self.ready._contexts), *[self.source] * own)

    def shard(self, rank: int, world_size: int) -> "StreamPlan":
        rank = self.rank + rank * self.world_size
        return replace(self, rank=rank, world_size=self.world_size * world_size)

    def is_live(self) -> bool:
        """Whether what is taken from the source is gone, so that a new pass cannot start over."""
        return is_live(self.source, self.is_async)

    def why_not_replayable(self) -> str | None:
        """Why starting the source again may not give the same records, if it may not."""
        if self.ready is not None:
            return self.ready._why_not_replayable()
        if type(self.source) in (list, tuple, range) or hasattr(self.source, "__array__"):
            return None
        return f"{type(self.source).__name__} has no state_dict() and load_state_dict()"

    def open(self, seed: int) -> Any:
        """An iterator over the source, async if `is_async`."""
        if self.ready is not None:
            return self.ready._records(seed, self.rank, self.world_size)
        return aiter(self.source) if self.is_async else iter(self.source)

    def mixer(self, seed: int) -> ShuffleBuffer:
        rank, world_size = (self.rank, self.world_size) if self.ready is None else (0, 1)
        return ShuffleBuffer(rank, world_size, self.buffer_size, derive_seed("buffer", seed))

    def recipe(self, fused: bool) -> Recipe:
        fused = fused and not self.steps and not self.filters
        base = Unchanged() if self.ready is None else self.ready._recipe(fused)
        return Steps(base, self.steps) if self.steps else base

    async def records(self, seed: int) -> AsyncGenerator[Any, None]:
        """The sharded and shuffled records."""
        mixer = self.mixer(seed)
        source = self.open(seed) if self.is_async else self.off_the_loop(seed)
        try:
            async for record in source:
                if (record := mixer.push(record)) is not NOTHING:
                    yield record
        finally:
            if source is not self.source and hasattr(source, "aclose"):
                await source.aclose()
        for record in mixer.drain():
            yield record

    async def samples(self) -> AsyncGenerator[Any, None]:
        """The stream without a loader: its samples in order, with the steps overlapped."""
        seed, recipe = ambient_seed(), self.recipe(fused=False)
        # Reading ahead would hold back a live stream's samples until more came.
        width = 1 if self.is_live() else DEFAULT_WIDTH
        pending: deque[asyncio.Task[Any]] = deque()

        async def load(record: Any, position: int) -> Any:
            current_sample.set(SampleContext(BatchContext(seed, [position])))
            return await recipe.load(record)

        position = 0
        try:
            async with contextlib.aclosing(self.records(seed)) as records:
                async for record in records:
                    if isinstance(recipe, Unchanged):
                        yield record
                        continue
                    pending.append(asyncio.create_task(load(record, position)))
                    position += 1
                    while pending and (len(pending) >= width or pending[0].done()):
                        if (sample := await pending.popleft()) is not DROPPED:
                            yield sample
            while pending:
                if (sample := await pending.popleft()) is not DROPPED:
                    yield sample
        finally:
            for task in pending:
                task.cancel()
            await asyncio.gather(*pending, return_exceptions=True)

    async def off_the_loop(self, seed: int) -> AsyncGenerator[Any, None]:
        if self.why_not_replayable() is None:  # in memory
            for record in self.source:
                yield record
            return
        lane = lane_for(self.source)
        iterator = await lane.run(self.open, seed)
        while (record := await lane.run(next, iterator, NOTHING)) is not NOTHING:
            yield record
