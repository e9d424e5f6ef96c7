"""What `mix` and `repeat` share: streams of streams, whose place is a tree of cursors."""

import contextlib
import itertools
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Sequence
from typing import Any, TypeVar

from asyncloader.datasets.streams.cursor import (
    MOST_AT_ONCE,
    Cursor,
    Saved,
    SourceCursor,
    saved_count,
)
from asyncloader.datasets.streams.plan import StreamPlan
from asyncloader.datasets.streams.source import Pass, StreamSource
from asyncloader.runtime.tasks import TaskHost

T = TypeVar("T")


class Composite(StreamSource):
    """It shards and shuffles its members, and has no buffer of its own to replay."""

    _resumes_members = True

    def __init__(self, members: Sequence[StreamPlan]) -> None:
        self._members = members

    @abstractmethod
    def cursor(self, this_pass: Pass, saved: Saved) -> Cursor: ...

    @abstractmethod
    def outline(self, name: Callable[[Any], str]) -> str:
        """As `StreamPlan.outline`. Saved states hold it."""

    def plan(self) -> StreamPlan:
        """If all members are plain, so is the whole, and it runs where each of them would."""
        is_async = any(member.is_async or member.contexts for member in self._members)
        return StreamPlan(self, is_async, ready=self)

    async def _records(self, this_pass: Pass) -> AsyncGenerator[Any, None]:
        one_by_one = self.plan().may_be_live() or self.plan().may_go_on()
        progress = Progress(self, this_pass, 1 if one_by_one else MOST_AT_ONCE)
        async with contextlib.aclosing(progress.records(this_pass.host)) as records:
            async for record in records:
                yield record

    def _why_not_replayable(self) -> str | None:
        return next(filter(None, (member.why_not_replayable() for member in self._members)), None)


def open_cursor(plan: StreamPlan, this_pass: Pass, saved: Saved) -> Cursor:
    if isinstance(plan.source, Composite):
        share = this_pass._replace(rank=plan.rank, world_size=plan.world_size)
        return plan.source.cursor(share, saved)
    return SourceCursor(plan, this_pass, saved)


class Progress:
    """One epoch's records, up to `limit`, with the state of a stream.

    It never reads past a multiple of `batch_size`, so its state is exact after each batch. Nor
    does it read past `end(position)`, which may move while it is read.
    """

    def __init__(
        self,
        source: Composite,
        this_pass: Pass,
        batch_size: int,
        limit: int | None = None,
        end: Callable[[int], int] | None = None,
    ) -> None:
        self._source, self._pass = source, this_pass
        self._batch_size, self._limit, self._end = batch_size, limit, end
        self._given = 0
        self._cursor: Cursor | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"given": self._given, "cursor": self._opened().state_dict()}

    def load_state_dict(self, state: Saved) -> None:
        self._given = saved_count(state, "given")
        self._cursor = self._source.cursor(self._pass, state.get("cursor", {}))

    def __iter__(self) -> Iterator[Any]:
        """For plain members."""
        return itertools.chain.from_iterable(self._lists())

    def _lists(self) -> Iterator[list[Any]]:
        try:
            while records := _result_of(self._take(None)):
                yield records
        finally:
            _result_of(self._opened().release())

    async def records(self, host: TaskHost | None) -> AsyncGenerator[Any, None]:
        try:
            while records := await self._take(host):
                for record in records:
                    yield record
        finally:
            await self._opened().release()

    def _opened(self) -> Cursor:
        self._cursor = self._cursor or self._source.cursor(self._pass, {})
        return self._cursor

    async def _take(self, host: TaskHost | None) -> list[Any]:
        count = min(self._batch_size - self._given % self._batch_size, MOST_AT_ONCE)
        end = self._end(self._given) if self._end else self._limit
        if end is not None and (count := min(count, end - self._given)) <= 0:
            return []
        needed = None if end is None else lambda: end - self._given
        records = await self._opened().take(count, host, needed)
        if self._limit is not None and not records:
            raise short_share(self._given, self._limit)
        self._given += len(records)
        return records


def short_share(given: int, limit: int) -> ValueError:
    return ValueError(
        f"epoch_size asks for {limit:,} samples from each rank, but this rank's share of the "
        f"stream has no more after {given:,}"
    )


def _result_of(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a plain stream waited for a loop")
