"""Telling a live source, whose items are gone once taken, from one that can start over."""

import asyncio
import io
import queue
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

from asyncloader.collate.digest import digest
from asyncloader.datasets.streams.shuffle import NOTHING
from asyncloader.runtime import global_generators
from asyncloader.runtime.sample import current_sample
from asyncloader.runtime.states import has_state

_QUEUES = (asyncio.Queue, asyncio.StreamReader, queue.Queue, queue.SimpleQueue, socket.socket)


ITEMS_COMPARED = 4
"""How many of a pass's first items `RestartCheck.see` wants."""


def known_liveness(source: Any) -> bool | None:
    """What its `live` attribute or its type says, if either does."""
    if isinstance(declared := getattr(source, "live", None), bool):
        return declared
    for kind, method in (AsyncIterator, "__aiter__"), (Iterator, "__iter__"):
        if isinstance(source, kind):
            # A generator or a built-in iterator returns itself. A class's own method may rewind.
            own = getattr(type(source), method)
            if own is getattr(kind, method) or not isinstance(own, FunctionType):
                return True
    return False if type(source) in (list, tuple, range) else None


class Channels:
    """The queues and iterators that some sources hold in their attributes, before a pass."""

    def __init__(self, sources: Sequence[Any]) -> None:
        self._held = [
            (source, name, value)
            for source in sources
            if known_liveness(source) is None
            for name, value in [(None, source), *getattr(source, "__dict__", {}).items()]
            if _is_channel(value)
        ]

    def __bool__(self) -> bool:
        return bool(self._held)

    def has_queue(self) -> bool:
        """One that the pass has replaced was the pass's own, and so does not count."""
        return any(
            _is_queue(value) and (name is None or vars(source).get(name) is value)
            for source, name, value in self._held
        )


class RestartChecks:
    """Holds sources that have not said whether they are live to the rule that they start over.

    If an epoch is left with items taken ahead, each source's next pass must begin with the same
    items as its last one did.
    """

    def __init__(self) -> None:
        self._begun: dict[int, RestartCheck] = {}
        self._left: dict[int, RestartCheck] = {}
        self._is_resumed = False

    def begin_epoch(self, is_resumed: bool) -> None:
        begun, self._begun = self._begun, {}
        self._left |= begun
        self._is_resumed = is_resumed

    def on_delivered(self, except_from: Iterable[Any]) -> None:
        """What the epoch has taken has reached the consumer."""
        self._begun = {key: self._begun[key] for key in self._begun.keys() & map(id, except_from)}

    def begin_pass(self, source: Any) -> "RestartCheck | None":
        left = self._left.pop(id(source), None)
        if self._is_resumed and has_state(source):  # it begins wherever the loaded state says
            return None
        check = RestartCheck(source, left.first_items() if left else [])
        self._begun[id(source)] = check
        return check


class RestartCheck:
    """Compares the first items of one pass over one source with those that are `expected`."""

    def __init__(self, source: Any, expected: list[int]) -> None:
        self._name, self._expected = type(source).__name__, expected
        self._has_state = has_state(source)
        self._seen: list[int] = []
        self._is_random = False
        self._generators = global_generators.save(), _state_of_get_rng()

    def first_items(self) -> list[int]:
        """Their digests, unless the source shuffles itself, and so rightly begins differently."""
        return [] if self._is_random else self._seen

    def see(self, item: Any) -> None:
        if not self._seen:
            shared, own = self._generators
            is_same = own == _state_of_get_rng() and shared.equals(global_generators.save())
            self._is_random = not is_same
        self._seen.append(digest([item]))
        if self._seen[: len(self._expected)] != self._expected[: len(self._seen)]:
            raise self._did_not_start_over()

    def end_pass(self) -> None:
        is_opened_again = self._has_state and not self._seen  # its state was at a pass's end
        if len(self._seen) < len(self._expected) and not is_opened_again:
            raise self._did_not_start_over()

    def follow(self, items: Iterable[Any]) -> Iterator[Any]:
        left = ITEMS_COMPARED
        for item in items:
            if left:
                left -= 1
                self.see(item)
            yield item
        self.end_pass()

    async def follow_async(self, source: Any) -> AsyncGenerator[Any, None]:
        left, items = ITEMS_COMPARED, aiter(source)
        try:
            while (item := await anext(items, NOTHING)) is not NOTHING:
                if left:
                    left -= 1
                    self.see(item)
                yield item
        finally:
            if items is not source and hasattr(items, "aclose"):
                await items.aclose()
        self.end_pass()

    def _did_not_start_over(self) -> ValueError:
        return ValueError(
            f"the stream {self._name} did not start over, so the items that the last iteration "
            "had taken ahead may be lost. Give it `live = True` if its items are gone once taken "
            "or it goes on where it stopped, and they will be kept; give it `live = False` if each "
            "pass is meant to differ"
        )


def _state_of_get_rng() -> list[Any]:
    batch = current_sample.get().batch
    return [rng.bit_generator.state for rng in list(batch.generators.values())] if batch else []


def _is_channel(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return not (value.closed or value.seekable())
    return _is_queue(value) or isinstance(value, AsyncIterator | Iterator)


def _is_queue(value: Any) -> bool:
    return isinstance(value, _QUEUES) or type(value).__module__ == "multiprocessing.queues"
