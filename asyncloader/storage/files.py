"""Reading local files."""

import asyncio
import io
import os
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Executor, Future
from time import perf_counter
from typing import Any, TypeVar

from asyncloader.runtime.loop import background_loop
from asyncloader.runtime.sample import current_counters
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.errors import ReadError, too_large
from asyncloader.storage.uris import redact, resembles_uri

T = TypeVar("T")

_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_CHUNK = 1 << 20
_SLOW_SECONDS = 150e-6  # about three times the cost of handing a read to another thread
_SECONDS_PER_CACHED_BYTE = 1e-9
_SLOW_AFTER = 16  # how many more slow reads than quick ones change `slow`, and back


class Files:
    """Reads whole files, and notices when that means waiting for a disk or a network."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.slow = False
        self._score = 0  # threads race on it, which at worst loses a vote

    def read(self, path: str) -> bytes:
        started = perf_counter()
        descriptor = _open(path)
        try:
            size = os.fstat(descriptor).st_size
            if size > self.max_bytes:
                raise too_large(path, self.max_bytes)
            data = os.read(descriptor, size + 1)
            if len(data) != size or not size:
                data = self._read_on(descriptor, path, data)
        except IsADirectoryError as error:
            error.filename = path
            raise
        finally:
            finished = perf_counter()
            os.close(descriptor)
        # Every call above also waited for the GIL. So did `close`, which waits for nothing else.
        excused = 6 * (perf_counter() - finished) + size * _SECONDS_PER_CACHED_BYTE
        if finished - started - excused > _SLOW_SECONDS:
            self._score = min(self._score + 1, _SLOW_AFTER)
            self.slow |= self._score == _SLOW_AFTER
        elif self._score > 0:
            self._score -= 1
        else:
            self.slow = False
        current_counters().bytes_read += len(data)
        return data

    def _read_on(self, descriptor: int, path: str, start: bytes) -> bytes:
        """Finish a file whose stated size was no guide, such as a pipe."""
        data = bytearray(start)
        while len(data) <= self.max_bytes:
            if not (chunk := os.read(descriptor, _CHUNK)):
                return bytes(data)
            data += chunk
        raise too_large(path, self.max_bytes)


async def stream_file(path: str, on_size: Callable[[int], object]) -> AsyncGenerator[bytes, None]:
    from aiofiles.threadpool.binary import AsyncFileIO

    opened = await blocking_pool.run(_StreamedFile, path)
    on_size(opened.size)
    file = AsyncFileIO(opened, asyncio.get_running_loop(), _SharedThreads())
    while chunk := await file.read(_CHUNK):
        current_counters().bytes_read += len(chunk)
        yield chunk


class _StreamedFile(io.FileIO):
    """Closed by whoever holds it last: a thread may be opening or reading it when we cancel."""

    def __init__(self, path: str) -> None:
        super().__init__(path, opener=lambda *_: _open(path))
        self.size = os.fstat(self.fileno()).st_size

    def __del__(self) -> None:
        self.close()


def _open(path: str) -> int:
    try:
        return os.open(path, _FLAGS)
    except OSError:  # its message quotes the path, with any password or signature in it
        if not resembles_uri(path):
            raise
    hint = "" if "://" in path else "; pass a URI as a str, since pathlib turns // into /"
    raise ReadError(f"{redact(path)} is neither a path nor an http, https, s3, gs or az URI{hint}")


class _SharedThreads(Executor):
    """Keeps aiofiles off the default executor, where a stuck call would hold up the exit."""

    def submit(self, function: Callable[..., T], /, *args: Any, **_: Any) -> Future[T]:
        call = blocking_pool.run(function, *args)
        return asyncio.run_coroutine_threadsafe(call, background_loop())
