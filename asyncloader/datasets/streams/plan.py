"""A stream and its operators, in the one form that gets run.

However they were chained, sharding comes first, then shuffling, then repeating, then maps and
filters in their order. So a rank never works on another's records, the shuffle buffer holds raw
records, and a resumed run can replay them without decoding any.
"""

import itertools
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from asyncloader.datasets.recipe import Extended, Recipe, Steps, WholeBatch
from asyncloader.datasets.streams.hugging_face import is_hugging_face_stream
from asyncloader.datasets.streams.liveness import Channels, RestartCheck, known_liveness
from asyncloader.datasets.streams.shuffle import NOTHING, ShuffleBuffer
from asyncloader.datasets.streams.source import Pass, StreamSource
from asyncloader.runtime.own_thread import own_thread
from asyncloader.runtime.reprs import shown_dataset
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.states import has_state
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


def member_plan(stream: Any) -> "StreamPlan":
    """The plan of a stream that becomes a part of another."""
    if (plan := plan_for(stream)).limit is not None:
        raise ValueError(
            "shard(epoch_size=) counts the samples of the whole stream, so it must come after "
            "mix, repeat and +"
        )
    return plan


def _is_live(source: Any) -> bool:
    return bool(known_liveness(source)) or Channels([source]).has_queue()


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
    limit: int | None = None
    """How many samples this rank gives in an epoch, after any filters."""

    @property
    def members(self) -> Sequence["StreamPlan"]:
        return self.source._members if isinstance(self.source, StreamSource) else ()

    @property
    def is_composite(self) -> bool:
        """Whether its source is a mix or a repeat."""
        return self.ready is not None and self.ready._resumes_members

    @property
    def is_bare(self) -> bool:
        """Whether it is a user's stream as it is, with no operator."""
        return self.ready is None and not (self.steps or self.buffer_size or self.world_size > 1)

    @property
    def filters(self) -> bool:
        return any(step.filters for step in self.steps) or any(m.filters for m in self.members)

    @property
    def gives_samples(self) -> bool:
        """Whether its records need no loading."""
        is_raw = self.ready is not None and not self.is_composite
        return not (self.steps or is_raw) and all(member.gives_samples for member in self.members)

    @property
    def shuffles(self) -> bool:
        return self.buffer_size > 0 or any(member.shuffles for member in self.members)

    @property
    def ranks(self) -> list[int]:
        """Its rank, and those of a mix's members, which may have been sharded one by one."""
        inner = self.members if self.is_composite else ()
        return [self.rank, *(rank for member in inner for rank in member.ranks)]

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
        limit = None if self.limit is None else len(range(rank, self.limit, world_size))
        rank = self.rank + rank * self.world_size
        return replace(self, rank=rank, world_size=self.world_size * world_size, limit=limit)

    def shuffle(self, buffer_size: int) -> "StreamPlan":
        source = None if self.ready is None else self.ready._shuffled_inside(buffer_size)
        if source is None:
            return replace(self, buffer_size=self.buffer_size + buffer_size)
        return replace(self, source=source, ready=source)

    def length(self) -> int:
        if self.limit is not None:
            return self.limit
        if any(step.filters for step in self.steps):
            raise TypeError("the length of a filtered stream is not known")
        if self.ready is not None:
            return self.ready._length(self.rank, self.world_size)
        return len(range(self.rank, len(self.source), self.world_size))

    def outline(
        self, name: Callable[[Any], str] = lambda source: repr(shown_dataset(source))
    ) -> str:
        """The source and its operators."""
        parts = [self.source.outline(name) if self.is_composite else name(self.source)]
        limit = "" if self.limit is None else f", {self.limit:,} samples each"
        parts += [f"shard({self.rank}, {self.world_size}{limit})"] * bool(
            self.world_size > 1 or limit
        )
        parts += [f"shuffle({self.buffer_size})"] * (self.buffer_size > 0)
        parts += ["filter(...)" if step.filters else "map(...)" for step in self.steps]
        return ".".join(parts)

    def is_live(self) -> bool:
        """Whether a source says, or shows, that its items are gone once taken."""
        return any(map(_is_live, self.users_sources()))

    def has_one_pass(self) -> bool:
        """Whether a source is live, other than by keeping its place in a state."""
        return any(_is_live(source) and not has_state(source) for source in self.users_sources())

    def cut_while_shuffled(self) -> list["StreamPlan"]:
        """The shuffled streams in it that a mix may stop with records in their buffers."""
        if self.ready is not None and self.ready._cuts_members():
            return [member for member in self.members if member.shuffles]
        return [plan for member in self.members for plan in member.cut_while_shuffled()]

    def may_be_live(self) -> bool:
        return self.is_live() or bool(Channels(self.users_sources()))

    def may_go_on(self) -> bool:
        """Whether a source's state may carry its place from one epoch into the next."""
        return any(has_state(s) and not is_hugging_face_stream(s) for s in self.users_sources())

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

    def why_not_resumable(self) -> str | None:
        if self.is_composite:
            return next(filter(None, (member.why_not_resumable() for member in self.members)), None)
        return None if has_state(self.source) else self.why_not_replayable()

    def restart_check(self, this_pass: Pass) -> RestartCheck | None:
        """Begins the check of a pass, unless the source shows that it is made to start over."""
        source = self.source
        has_passes = (
            self.ready is not None
            or known_liveness(source) is not None
            or isinstance(source, Collection)  # a length alone may be a live stream's epoch
            or (is_torch_stream(source) and self.is_bare)
            or hasattr(source, "set_epoch")
            or is_hugging_face_stream(source)
        )
        checks = None if has_passes else this_pass.restart_checks
        return checks.begin_pass(source) if checks else None

    def checked_items(self, this_pass: Pass, items: Iterable[Any]) -> Iterable[Any]:
        """One pass over the `items` of a plain source. A chain's members are checked one by one."""
        if this_pass.restart_checks and self.members and (members := self.source._plain_members()):
            parts = (member.checked_items(this_pass, member.source) for member in members)
            return itertools.chain.from_iterable(parts)
        check = self.restart_check(this_pass)
        return check.follow(items) if check else items

    def open_member(self, this_pass: Pass) -> Any:
        """As `open_async`, with the check that a loader makes itself on a lone async stream."""
        check = self.restart_check(this_pass) if self.is_async else None
        return check.follow_async(self.source) if check else self.open_async(this_pass)

    def open_async(self, this_pass: Pass) -> Any:
        """An async iterator over the source, before sharding and shuffling."""
        if self.ready is not None:
            return self.ready._records(
                this_pass._replace(rank=self.rank, world_size=self.world_size)
            )
        return aiter(self.source) if self.is_async else self._off_the_loop(this_pass)

    def shuffle_buffer(self, seed: int) -> ShuffleBuffer:
        rank, world_size = (self.rank, self.world_size) if self.ready is None else (0, 1)
        return ShuffleBuffer(rank, world_size, self.buffer_size, derive_seed("buffer", seed))

    def recipe(self, fused: bool) -> Recipe:
        fused = fused and not self.steps and not self.filters
        base = Unchanged() if self.ready is None else self.ready._recipe(fused)
        return Extended(base, self.steps) if self.steps else base

    async def records(self, this_pass: Pass) -> AsyncGenerator[Any, None]:
        """The sharded and shuffled records, for a stream that joins this one to others."""
        buffer, source = self.shuffle_buffer(this_pass.seed), self.open_member(this_pass)
        try:
            async for record in source:
                if (record := buffer.push(record)) is not NOTHING:
                    yield record
        finally:
            if source is not self.source and hasattr(source, "aclose"):
                await source.aclose()
        for record in buffer.drain():
            yield record

    async def _off_the_loop(self, this_pass: Pass) -> AsyncGenerator[Any, None]:
        if self.is_in_memory():
            for record in self.source:
                yield record
            return
        thread = own_thread(self.source, private=True)
        iterator = await thread.run(iter, self.checked_items(this_pass, self.source))
        while (record := await thread.run(next, iterator, NOTHING)) is not NOTHING:
            yield record
