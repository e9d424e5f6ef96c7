"""Sharding and shuffling a stream's records as they pass."""

import random
from collections.abc import Iterator
from typing import Any

NOTHING: Any = object()


class ShuffleBuffer:
    """Keeps every `world_size`-th record, and shuffles those through a buffer."""

    def __init__(self, rank: int, world_size: int, buffer_size: int, seed: int) -> None:
        self.seen = 0
        self.buffer_size = buffer_size
        self.is_needed = buffer_size > 0 or world_size > 1
        self._rank = rank
        self._world_size = world_size
        self._buffer: list[Any] = []
        # Saved states rely on the order, and this is the one method that Python promises to keep.
        self._random = random.Random(seed).random

    @property
    def is_empty(self) -> bool:
        return not self._buffer

    def push(self, record: Any) -> Any:
        """Put a record in, and get the next one out, or `NOTHING`."""
        mine = self.seen % self._world_size == self._rank
        self.seen += 1
        if not mine:
            return NOTHING
        if not self.buffer_size:
            return record
        self._buffer.append(record)
        return self._pop() if len(self._buffer) >= self.buffer_size else NOTHING

    def drain(self) -> Iterator[Any]:
        while self._buffer:
            yield self._pop()

    def _pop(self) -> Any:
        buffer = self._buffer
        chosen = int(self._random() * len(buffer))
        buffer[chosen], buffer[-1] = buffer[-1], buffer[chosen]
        return buffer.pop()
