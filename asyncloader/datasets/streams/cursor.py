"""A place in a stream that is mixed or repeated, which can be saved and found again."""

import asyncio
import contextlib
import copy
import functools
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import FunctionType, GeneratorType
from typing import Any

from asyncloader.datasets.streams.hugging_face import for_one_pass, has_own_buffer
from asyncloader.datasets.streams.plan import StreamPlan
from asyncloader.datasets.streams.shuffle import NOTHING, ShuffleBuffer
from asyncloader.datasets.streams.source import Pass
from asyncloader.runtime.own_thread import OwnThread, own_thread
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.states import has_state
from asyncloader.runtime.tasks import TaskHost

Saved = Mapping[str, Any]

Needed = Callable[[], int] | None
"""How many more records the epoch is sure to ask for. None if it goes on to the stream's end."""

_WHOLE_PASS = range(sys.maxsize)

MOST_AT_ONCE = 256
"""Records move in lists, which spreads the cost of each layer, and of a trip to a thread."""


class Cursor(ABC):
    """One pass. It is made from its `state_dict()`, or from `{}` for the beginning.

    Without a `host`, all sources are plain and are read on this thread, so nothing suspends.
    """

    @abstractmethod
    async def take(self, count: int, host: TaskHost | None, needed: Needed) -> list[Any]:
        """The next `count` records; fewer only at the end. Any replay comes first, even for 0."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    async def release(self) -> None:
        """Close the open iterators. A later `take` opens them again."""


class SourceCursor(Cursor):
    """One source's sharded and shuffled records.

    An unshuffled source with a state goes on from that state. Any other is replayed from the
    beginning of the pass, since no state holds what is in a shuffle buffer.

    A source that goes on in the next epoch would lose what the buffer holds when this one ends. So
    it is shuffled in portions, each of which has only records that the epoch is sure to need. The
    buffer is empty between two portions, and a replay begins there.
    """

    def __init__(self, plan: StreamPlan, this_pass: Pass, saved: Saved) -> None:
        self._plan, self._pass = plan, this_pass
        self._source = for_one_pass(plan.source)
        self._round = plan.world_size if plan.ready is None else 1
        self._iterator: Any = None
        self._thread: OwnThread | None = None  # for a plain source beside async ones
        self._is_stateful = has_state(plan.source)
        is_shuffled = plan.buffer_size or has_own_buffer(self._source)
        self._follows_state = self._is_stateful and not is_shuffled
        self._has_begun = False
        self._given = saved_count(saved, "given")
        self._is_over = self._is_spent = bool(saved.get("over"))
        self._portion = _saved_portion(saved, self._given)
        self._buffer = self._new_buffer()
        self._to_replay = 0
        if self._follows_state:
            self._buffer.seen = self._given * self._round
        elif not (self._is_over or plan.why_not_resumable()):
            self._to_replay = self._given - self._portion.start
        if this_pass.epoch is not None:
            for source in plan.users_sources():
                if hasattr(source, "set_epoch"):
                    source.set_epoch(this_pass.epoch)
        self._first_state = None
        if self._is_stateful and "source" in saved:
            self._first_state = saved["source"]
            self._source.load_state_dict(copy.deepcopy(self._first_state))
        elif self._is_stateful:
            self._first_state = copy.deepcopy(self._source.state_dict())

    async def take(self, count: int, host: TaskHost | None, needed: Needed) -> list[Any]:
        while self._to_replay and not self._is_over:
            self._to_replay -= len(await self._next(min(self._to_replay, MOST_AT_ONCE), host))
            if host:
                await asyncio.sleep(0)
        records: list[Any] = []
        while len(records) < count and not self._is_over:
            if self._given == self._portion.stop:
                self._begin_portion(reduced(needed, len(records)))
            more = await self._next(
                min(count - len(records), self._portion.stop - self._given), host
            )
            self._given += len(more)
            records += more
        return records

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"given": self._given, "over": self._is_over}
        if self._portion and self._portion != _WHOLE_PASS:
            state["portion"] = {"start": self._portion.start, "stop": self._portion.stop}
        if self._is_stateful:
            has_moved = self._has_begun and (self._follows_state or self._is_over)
            source = self._source
            state["source"] = copy.deepcopy(source.state_dict()) if has_moved else self._first_state
        return state

    async def release(self) -> None:
        iterator, self._iterator = self._iterator, None
        if iterator is self._plan.source:  # the user's own
            return
        if hasattr(iterator, "aclose"):
            with contextlib.suppress(Exception):
                await iterator.aclose()
        elif self._thread and isinstance(iterator, GeneratorType):
            self._thread.submit(functools.partial(_close, iterator))

    def _begin_portion(self, needed: Needed) -> None:
        stop = _WHOLE_PASS.stop
        if needed and self._plan.buffer_size and self._plan.may_go_on():
            stop = self._given + needed()
        self._portion = range(self._given, stop)
        if self._given:
            self._buffer = self._new_buffer()
            if self._is_stateful:
                self._first_state = copy.deepcopy(self._source.state_dict())

    def _new_buffer(self) -> ShuffleBuffer:
        seed, start = self._pass.seed, self._portion.start
        buffer = self._plan.shuffle_buffer(derive_seed(seed, "portion", start) if start else seed)
        buffer.seen = start * self._round
        return buffer

    async def _next(self, count: int, host: TaskHost | None) -> list[Any]:
        buffer, records = self._buffer, list[Any]()
        while len(records) < count and not self._is_spent:
            if not (unread := self._portion.stop - buffer.seen // self._round):
                break
            # Whole rounds of the deal: wherever ranks stop, they agree on whose turn is next.
            rounds = min(count - len(records), unread, MOST_AT_ONCE // self._round or 1)
            wanted = self._round * rounds
            items = await self._read(wanted, host)
            self._is_spent = len(items) < wanted
            if buffer.is_needed:
                records += [record for record in map(buffer.push, items) if record is not NOTHING]
            else:
                records += items
                buffer.seen += len(items)
        if len(records) < count:
            records += itertools.islice(buffer.drain(), count - len(records))
        self._is_over = self._is_spent and buffer.is_empty
        return records

    async def _read(self, count: int, host: TaskHost | None) -> list[Any]:
        if self._iterator is not None:
            return await self._read_on(count)
        await self._open(host)
        items = await self._read_on(count)
        if self._is_stateful and not (items or self._buffer.seen):
            await self._open(host)  # its state said that the previous pass is over
            items = await self._read_on(count)
        return items

    async def _open(self, host: TaskHost | None) -> None:
        plan, self._has_begun = self._plan, True
        if plan.is_async:
            self._iterator = plan.open_member(self._pass._replace(host=host))
        elif host and not plan.is_in_memory():
            self._thread = own_thread(plan.source, private=True)
            self._iterator = await self._thread.run(
                iter, plan.checked_items(self._pass, self._source)
            )
        else:
            self._iterator = iter(plan.checked_items(self._pass, self._source))
        if not (self._is_stateful or plan.why_not_replayable()):  # after `release`
            for start in range(0, self._buffer.seen, MOST_AT_ONCE):
                await self._read_on(min(self._buffer.seen - start, MOST_AT_ONCE))

    async def _read_on(self, count: int) -> list[Any]:
        plan, iterator = self._plan, self._iterator
        if plan.is_async:
            items: list[Any] = []
            while len(items) < count and (item := await anext(iterator, NOTHING)) is not NOTHING:
                items.append(item)
            return items
        if isinstance(getattr(type(iterator), "__iter__", None), FunctionType | None):
            iterator = map(next, itertools.repeat(iterator))  # `islice` would rewind some of these
        some = itertools.islice(iterator, count)
        return await self._thread.run(list, some) if self._thread else list(some)


def _close(generator: "GeneratorType[Any, Any, Any]") -> None:
    with contextlib.suppress(Exception):
        generator.close()


def reduced(needed: Needed, taken: int) -> Needed:
    return (lambda: needed() - taken) if needed and taken else needed


def _saved_portion(saved: Saved, given: int) -> range:
    if "portion" not in saved:
        return _WHOLE_PASS if given else range(0)
    start, stop = (saved_count(saved["portion"], end) for end in ("start", "stop"))
    if not start <= given <= stop:
        raise ValueError("the state is damaged: a stream's place is outside its 'portion'")
    return range(start, stop)


def saved_count(saved: Saved, name: str) -> int:
    count = saved.get(name, 0) if isinstance(saved, Mapping) else None
    if type(count) is not int or count < 0:
        raise ValueError(f"the state is damaged: a stream's {name!r} is not a count")
    return count
