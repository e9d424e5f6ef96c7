"""What a format has to give, and how rows that are read a block at a time become columns."""

import concurrent.futures
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncloader.index.source import Lines, Origin
from asyncloader.index.strings import is_text
from asyncloader.runtime.cpus import usable_cpus

T = TypeVar("T")
R = TypeVar("R")

POOL = pa.system_memory_pool()
"""Arrow's own allocator rounds blocks up by a tenth, and its huge pages can be slow to come by."""

CHUNK_BYTES = 1 << 20
"""Smaller arrays are joined: they leave holes in the heap, and reach workers as copies."""

_MOST_THREADS = 4  # each keeps some blocks' worth of memory, and one reader feeds no more


class Block(NamedTuple):
    """Consecutive rows: the line on which each starts, and an array for each column."""

    lines: Lines
    cells: list[pa.Array]

    def moved(self, by: int) -> Self:
        if isinstance(self.lines, range):
            return self._replace(lines=range(self.lines.start + by, self.lines.stop + by))
        return self._replace(lines=self.lines + by)


class Chunks(NamedTuple):
    """All of a file's rows: the line on which each starts, and some arrays for each column."""

    lines: Lines
    columns: list[list[pa.Array]]


class TableFormat(Protocol):
    """A table of which the first rows have been seen."""

    names: list[str]
    """The columns' names, empty where the file gives none."""

    @property
    def head(self) -> list[list[str]]:
        """The first rows. A cell that is not text may be given as "?"."""

    @property
    def file(self) -> Origin: ...

    def read(self, columns: Sequence[int]) -> Chunks: ...


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int = 0, queued: int = 0
) -> Iterator[R]:
    """As `map`, on a few threads. `Executor.map` would take in all the items at once.

    `queued` more items wait for a thread, so that none is idle while the caller is busy.
    """
    items = iter(items)
    first = list(itertools.islice(items, 2))
    items, threads = itertools.chain(first, items), threads or min(usable_cpus(), _MOST_THREADS)
    # An executor takes no work once the main thread has ended, as in `atexit`.
    if len(first) < 2 or threads < 2 or not threading.main_thread().is_alive():
        yield from map(function, items)
        return
    pool = concurrent.futures.ThreadPoolExecutor(threads, "asyncloader-index")
    try:
        ahead = deque(pool.submit(function, i) for i in itertools.islice(items, threads + queued))
        while ahead:
            ahead.extend(pool.submit(function, item) for item in itertools.islice(items, 1))
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def repeating_columns(head: Sequence[Sequence[str]]) -> set[int]:
    columns = enumerate(zip(*head, strict=True))
    return {i for i, cells in columns if len(set(cells)) < 0.97 * len(cells)}


def compact(cells: pa.Array, repeating: bool) -> pa.Array:
    """Text that repeats is held once, which also saves checking and parsing it again."""
    if pa.types.is_dictionary(cells.type):  # its categories need not all be in use
        cells = cells.dictionary_decode()
    if pa.types.is_string_view(cells.type):
        cells = cells.cast(pa.large_string())
    if repeating and is_text(cells.type) and not cells.null_count:
        return pc.dictionary_encode(cells, memory_pool=POOL)
    return cells


def to_pool(cells: pa.Array) -> pa.Array:
    """An array that `gather` will not join to others, moved to `POOL` while the CPU has it."""
    return pa.concat_arrays([cells], POOL) if _is_enough([cells]) else cells


def gather(blocks: Iterable[Block], width: int) -> Chunks:
    lines: list[Lines] = []
    columns: list[list[pa.Array]] = [[] for _ in range(width)]
    waiting: list[list[pa.Array]] = [[] for _ in range(width)]
    for block in blocks:
        if len(block.lines):
            lines.append(block.lines)
            for chunks, arrays, cells in zip(columns, waiting, block.cells, strict=True):
                if arrays and (_is_enough(arrays) or cells.type != arrays[0].type):
                    chunks.append(_joined(arrays))
                    arrays.clear()
                arrays.append(cells)
    for chunks, arrays in zip(columns, waiting, strict=True):
        chunks += [_joined(arrays)] if arrays else []
    return Chunks(_joined_lines(lines), columns)


def _is_enough(arrays: list[pa.Array]) -> bool:
    return len(arrays) >= 64 or sum(a.get_total_buffer_size() for a in arrays) >= CHUNK_BYTES


def _joined(arrays: list[pa.Array]) -> pa.Array:
    cells = pa.concat_arrays(arrays, POOL) if len(arrays) > 1 else arrays[0]
    if not pa.types.is_dictionary(cells.type):
        return cells
    narrow = pa.from_numpy_dtype(np.min_scalar_type(-len(cells.dictionary)))
    codes = pc.cast(cells.indices, narrow, safe=False, memory_pool=POOL)
    return pa.DictionaryArray.from_arrays(codes, cells.dictionary, safe=False)


def _joined_lines(parts: list[Lines]) -> Lines:
    """A range if every row follows on the next line, which costs no memory."""
    span = range(parts[0][0], parts[-1][-1] + 1) if parts else range(0)
    if len(span) == sum(map(len, parts)):
        return span
    arrays = (np.arange(p.start, p.stop) if isinstance(p, range) else p for p in parts)
    return np.concatenate([array.astype(np.uint32) for array in arrays])
