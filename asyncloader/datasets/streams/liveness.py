"""Telling a live source, whose items are gone once taken, from one that can start over."""

import asyncio
import io
import queue
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from types import FunctionType
from typing import Any

from asyncloader.collate.digest import digest
from asyncloader.runtime import global_generators
from asyncloader.runtime.sample import current_sample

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


class RestartCheck:
    """Holds a stream that has not said whether it is live to the assumption that it starts over.

    If a pass is left with items taken ahead, the next must begin with the same items as it did.
    """

    def __init__(self) -> None:
        self.was_delivered = True
        """Whether the latest pass has reached the consumer whole."""
        self._expected: list[int] = []
        self._seen: list[int] = []
        self._is_random = False

    def begin_pass(self) -> None:
        self._expected = [] if self.was_delivered or self._is_random else self._seen
        self._seen, self.was_delivered = [], False
        self._generators = global_generators.save()

    def see(self, item: Any) -> Any:
        if not self._seen:  # a source that shuffles itself begins differently, and that is right
            batch = current_sample.get().batch
            self._is_random = bool(batch and batch.generators) or not self._generators.equals(
                global_generators.save()
            )
        self._seen.append(digest([item]))
        if self._seen[: len(self._expected)] != self._expected[: len(self._seen)]:
            raise _did_not_start_over()
        return item

    def end_pass(self) -> None:
        if len(self._seen) < len(self._expected):
            raise _did_not_start_over()


def _did_not_start_over() -> ValueError:
    return ValueError(
        "the stream did not start over, so the items that the last iteration had taken ahead may "
        "be lost. Give it `live = True` if its items are gone once taken, and they will be kept; "
        "give it `live = False` if each pass is meant to differ"
    )


def _is_channel(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return not (value.closed or value.seekable())
    return _is_queue(value) or isinstance(value, AsyncIterator | Iterator)


def _is_queue(value: Any) -> bool:
    return isinstance(value, _QUEUES) or type(value).__module__ == "multiprocessing.queues"
