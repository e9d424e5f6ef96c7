"""Rows a block at a time, with the next blocks under way on other threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from asyncloader.index.arrays import to_numpy
from asyncloader.index.source import Lines
from asyncloader.index.strings import as_text
from asyncloader.runtime.cpus import usable_cpus
from asyncloader.runtime.threads import ThreadPool

T = TypeVar("T")
R = TypeVar("R")

_AHEAD = 4

# Not the CPU pool: the allocators keep several blocks' worth of memory for each thread that has
# parsed one, and the thread that reads the file cannot feed more than a few.
_pool = ThreadPool("asyncloader-index", min(usable_cpus() - 1, 3))


class Coded(NamedTuple):
    """A block's labels. Holding each distinct one once saves both memory and parsing."""

    distinct: pa.Array
    """Numbers, or stripped strings."""

    codes: NDArray[Any]

    @classmethod
    def of(cls, cells: pa.Array) -> Self:
        if pa.types.is_boolean(cells.type):
            cells = cells.cast(pa.int8())
        numbers = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        text = not numbers or pa.types.is_uint64(cells.type)  # which may not fit int64
        encoded = (cells.cast(pa.string()) if text else cells).dictionary_encode("encode")
        distinct = as_text(encoded.dictionary) if text else encoded.dictionary
        return cls(distinct, to_numpy(encoded.indices).astype(np.min_scalar_type(len(distinct))))


class Block(NamedTuple):
    """Consecutive rows, and the line on which each starts."""

    lines: Lines
    paths: pa.Array
    labels: list[Coded]

    @classmethod
    def of(cls, lines: Lines, columns: Sequence[pa.Array]) -> Self:
        return cls(lines, as_text(columns[0]), [Coded.of(cells) for cells in columns[1:]])

    def moved(self, lines: int) -> Self:
        return self._replace(lines=self.lines + lines)


class Sheet(Protocol):
    """An open index file of some format."""

    names: list[str]
    """The columns' names, empty where the file gives none."""

    head: list[list[str]]
    """The first rows, as text."""

    def blocks(self, columns: Sequence[int]) -> Iterator[Block]:
        """`columns` holds the position of the paths, and then those of the labels."""


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, a few items ahead. Rather than wait for the pool, the caller makes calls too."""
    futures: deque[Future[R]] = deque()
    waiting: deque[tuple[Future[R], T]] = deque()

    def call_next() -> bool:
        try:
            future, item = waiting.popleft()
        except IndexError:
            return False
        try:
            future.set_result(function(item))
        except Exception as error:
            future.set_exception(error)
        return True

    def oldest() -> R:
        while not futures[0].done() and call_next():
            pass
        return futures.popleft().result()

    for item in items:
        futures.append(Future())
        waiting.append((futures[-1], item))
        if len(futures) > 1 and _pool.limit:  # so a small index starts no thread
            _pool.submit(call_next)
        if len(futures) > _AHEAD:
            yield oldest()
    while futures:
        yield oldest()
