"""A remote file that a blocking reader can seek in, and that fetches only what is read."""

import asyncio
import bisect
import concurrent.futures
import functools
import io
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from asyncloader.runtime.loop import background_loop, run_blocking
from asyncloader.runtime.steps import read_together
from asyncloader.storage.backend import FileVersion

if TYPE_CHECKING:
    from asyncloader.storage.reader import Reader

_MOST_IN_A_REQUEST = 16 << 20
_BRIDGED_GAP = 512  # a request's headers are about as long


async def read_in_parts(
    read: Callable[[int, int], Awaitable[bytes]], span: range, most: int
) -> bytes:
    """A span of any length, from overlapped reads of at most `most` bytes."""
    if len(span) <= most:
        return await read(span.start, span.stop) if span else b""
    parts = await read_together(lambda at: read(at, min(at + most, span.stop)), span[::most])
    return b"".join(parts)


class RangedFile(io.RawIOBase):
    """Once `stopped` is done, a read raises `CancelledError`, even one that is under way."""

    def __init__(
        self,
        reader: "Reader",
        uri: str,
        version: FileVersion,
        stopped: "Future[None] | None" = None,
    ) -> None:
        self._reader, self._uri, self._version = reader, uri, version
        self._stopped = stopped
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

    def _fetch(self, spans: Sequence[range]) -> list[bytes]:
        if self._stopped is None:
            return run_blocking(read_together(self._read_span, spans))
        reading = read_together(self._read_span, spans)
        fetched = asyncio.run_coroutine_threadsafe(reading, background_loop())
        either: list[Future[Any]] = [fetched, self._stopped]
        concurrent.futures.wait(either, return_when=concurrent.futures.FIRST_COMPLETED)
        fetched.cancel()
        return fetched.result()

    async def _read_span(self, span: range) -> bytes:
        read = functools.partial(self._reader.read_range, self._uri, version=self._version)
        most = min(_MOST_IN_A_REQUEST, self._reader.options.max_bytes)
        return await read_in_parts(read, span, most)
