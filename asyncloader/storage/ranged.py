"""Files that a blocking reader can seek in, and of which only what is read is fetched."""

import asyncio
import bisect
import concurrent.futures
import functools
import io
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from asyncloader.runtime.loop import background_loop, run_blocking
from asyncloader.runtime.steps import read_together
from asyncloader.storage.backend import FileVersion

if TYPE_CHECKING:
    from asyncloader.storage.reader import Reader

_MOST_IN_A_REQUEST = 16 << 20
_BRIDGED_GAP = 512  # a request's headers are about as long
_BLOCK, _REPEATABLE_BLOCK = 32 << 10, 256 << 10
_FIRST_READ = 128 << 10
_MOST_READ_AHEAD = 8 << 20
_MOST_KEPT = 48 << 20
_GROUPS_OF_SMALL_READS = 4


async def read_in_parts(
    read: Callable[[int, int], Awaitable[bytes]], span: range, most: int
) -> bytes:
    """A span of any length, from overlapped reads of at most `most` bytes."""
    if len(span) <= most:
        return await read(span.start, span.stop) if span else b""
    parts = await read_together(lambda at: read(at, min(at + most, span.stop)), span[::most])
    return b"".join(parts)


class _Fetcher:
    """Once `stopped` is done, a fetch raises `CancelledError`, even one that is under way."""

    def __init__(
        self, reader: "Reader", uri: str, version: FileVersion, stopped: "Future[None] | None"
    ) -> None:
        self._read = functools.partial(reader.read_range, uri, version=version)
        self._most = min(_MOST_IN_A_REQUEST, reader.options.max_bytes)
        self._stopped = stopped

    def __call__(self, spans: Sequence[range]) -> list[bytes]:
        return self._wait_for(self._together(spans))

    def many_small(self, spans: Sequence[range]) -> list[bytes]:
        """With more in flight, since round trips are all that these cost."""
        length = -(-len(spans) // _GROUPS_OF_SMALL_READS) or 1
        groups = [spans[first : first + length] for first in range(0, len(spans), length)]
        return list(itertools.chain(*self._wait_for(read_together(self._together, groups))))

    async def _together(self, spans: Sequence[range]) -> list[bytes]:
        return await read_together(lambda span: read_in_parts(self._read, span, self._most), spans)

    def _wait_for(self, reading: Coroutine[Any, Any, list[Any]]) -> list[Any]:
        if self._stopped is None:
            return run_blocking(reading)
        fetched = asyncio.run_coroutine_threadsafe(reading, background_loop())
        either: list[Future[Any]] = [fetched, self._stopped]
        concurrent.futures.wait(either, return_when=concurrent.futures.FIRST_COMPLETED)
        fetched.cancel()
        return fetched.result()


class RangedFile(io.RawIOBase):
    """For a reader that knows what it needs, as Parquet's does: it fetches just that."""

    def __init__(
        self,
        reader: "Reader",
        uri: str,
        version: FileVersion,
        stopped: "Future[None] | None" = None,
    ) -> None:
        self._fetch = _Fetcher(reader, uri, version, stopped)
        self._version = version
        self._position = 0
        self._starts: list[int] = []
        self._parts: list[bytes] = []

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._version.size)[whence])
        return self._position

    def preload(self, spans: Iterable[range]) -> None:
        """Fetch, all at once, what would otherwise be asked for one piece after another."""
        joined: list[range] = []
        for span in sorted(spans, key=lambda span: span.start):
            if joined and span.start <= joined[-1].stop + _BRIDGED_GAP:
                span = range(joined[-1].start, max(span.stop, joined.pop().stop))
            joined.append(span)
        self._starts, self._parts = [span.start for span in joined], self._fetch(joined)

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._version.size
        stop = end if size < 0 else min(start + size, end)
        number = bisect.bisect_right(self._starts, start) - 1
        if number >= 0 and stop <= (first := self._starts[number]) + len(self._parts[number]):
            data = self._parts[number][start - first : stop - first]
        else:
            (data,) = self._fetch([range(start, stop)])
        self._position += len(data)
        return data


class FileBlocks:
    """For a reader that feels its way, as FFmpeg does: it reads ahead, and keeps the last blocks.

    With `repeatable`, each block is a request of its own, so that a cache knows it again. Each
    wait for bytes is spent within `waiting()`.
    """

    def __init__(
        self,
        reader: "Reader",
        uri: str,
        version: FileVersion,
        stopped: "Future[None] | None",
        repeatable: bool,
        waiting: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.size = version.size
        self._waiting = waiting
        self._fetch = _Fetcher(reader, uri, version, stopped)
        self._block = _REPEATABLE_BLOCK if repeatable else _BLOCK
        self._most_in_a_request = 1 if repeatable else _MOST_READ_AHEAD // 4 // _BLOCK
        self._blocks: dict[int, bytes] = {}  # the oldest first
        self._last_read = range(0)

    def read_some(self, start: int, most: int) -> bytes:
        if start >= self.size:
            return b""
        number, offset = divmod(start, self._block)
        if number not in self._blocks:
            goes_on = number == self._last_read.stop
            length = 2 * len(self._last_read) * self._block if goes_on else 0
            length = min(max(length, 0 if number else _FIRST_READ), _MOST_READ_AHEAD)
            self._last_read = range(number, number + max(length // self._block, 1))
            self._load(self._last_read)
        return self._blocks[number][offset : offset + most]

    def preload(self, spans: Iterable[range]) -> None:
        """Fetch the first of these all at once, as many as there is room for."""
        block, numbers = self._block, set[int]()
        blocks = (range(span.start // block, -(-span.stop // block)) for span in spans)
        for number in itertools.chain.from_iterable(blocks):
            numbers.add(number)
            if len(numbers) * block >= _MOST_KEPT // 2:
                break
        self._load(sorted(numbers))

    def read_exactly(self, spans: Sequence[range]) -> list[bytes]:
        """Small pieces from all over the file, with nothing around them. They are not kept."""
        with self._waiting():
            return self._fetch.many_small(spans)

    def _load(self, numbers: Iterable[int]) -> None:
        block, groups = self._block, list[range]()
        for number in numbers:
            if number in self._blocks:
                self._blocks[number] = self._blocks.pop(number)
            elif number * block >= self.size:
                break
            elif groups and groups[-1].stop == number and len(groups[-1]) < self._most_in_a_request:
                groups[-1] = range(groups[-1].start, number + 1)
            else:
                groups.append(range(number, number + 1))
        spans = [range(group.start * block, min(group.stop * block, self.size)) for group in groups]
        if not spans:
            return
        with self._waiting():
            fetched = self._fetch(spans)
        for group, data in zip(groups, fetched, strict=True):
            for place, number in enumerate(group):
                self._blocks[number] = data[place * block : (place + 1) * block]
        for number in list(self._blocks)[: -_MOST_KEPT // block]:
            del self._blocks[number]
