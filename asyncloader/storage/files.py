"""Reading local files."""

import asyncio
import contextlib
import contextvars
import functools
import io
import os
import sys
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Executor, Future
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from asyncloader import kernels
from asyncloader.kernels.background import BackgroundKernels
from asyncloader.runtime.fork import after_fork
from asyncloader.runtime.loop import background_loop, call_soon
from asyncloader.runtime.sample import current_counters, current_sample
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.backend import FIRST_CONCURRENCY, FileVersion, OnOpen
from asyncloader.storage.budget import MOST_BYTES_IN_FLIGHT, SMALL_READ, Reservation
from asyncloader.storage.errors import ReadError, source_changed, too_large
from asyncloader.storage.forks import no_fork
from asyncloader.storage.schemes import SCHEMES
from asyncloader.storage.uris import local_path, redact, resembles_uri

T = TypeVar("T")
Opener = Callable[[str], int]

_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_CHUNK = 1 << 20
_SLOW_SECONDS = 150e-6  # about three times the cost of handing a read to another thread
_SECONDS_PER_CACHED_BYTE = 1e-9
_SLOW_AFTER = 16  # how many more slow reads than quick ones change `slow`, and back
_SECONDS_PER_SAY = 0.01  # in a call for many files; above a wait for the GIL
_MOST_KEPT_OPEN, _SECONDS_KEPT_OPEN = 32, 0.5

many_at_once = BackgroundKernels("small_files", "read", "read_parts")

_lately_opened: "dict[tuple[str, FileVersion], _OpenFile]" = {}
"""Files that are read in parts, since opening one costs as much as a small part does."""
after_fork(_lately_opened.clear)


class LocalFiles:
    """The `Backend` for paths. It notices when reading means waiting for a disk or a network."""

    def __init__(self, max_bytes: int, opener: Opener | None = None) -> None:
        self.max_bytes = max_bytes
        self._open = opener or _open
        self.slow = False
        # Threads race on these, which at worst loses one read's say.
        self._score = 0
        self._usual_size = 0.0

    def read_many(self, paths: list[str], below: int) -> list[bytes | None]:
        """Small files in one call without the GIL. None for any other, and for one that fails."""
        unread: list[bytes | None] = [None] * len(paths)
        if not self._can_read_many():
            return unread
        names = os.fsencode("\0".join(map(os.fspath, paths)) + "\0")
        if names.count(0) != len(paths) or b"file:" in names.lower():
            return unread
        most = min(self.max_bytes, below)
        read = functools.partial(kernels.small_files.read, np.frombuffer(names, np.uint8), most)
        return self._read_with(read, len(paths), most * len(paths))

    def read_many_parts(
        self, path: str, spans: list[tuple[int, int]], version: FileVersion
    ) -> list[bytes | None]:
        """The same for parts of one file, within `version`."""
        if self._can_read_many():
            table = np.array(spans, np.int64)
            with contextlib.suppress(OSError), _OpenFile(path, self._open) as file:
                read = functools.partial(kernels.small_files.read_parts, file.fileno(), table)
                parts = self._read_with(read, len(spans), int(np.diff(table).sum()))
                if _version(os.fstat(file.fileno())) == version:
                    return parts
        return [None] * len(spans)

    def _can_read_many(self) -> bool:
        return sys.platform != "win32" and self._open is _open and many_at_once.is_ready()

    def _read_with(self, kernel: Callable[..., None], count: int, most: int) -> list[bytes | None]:
        started = perf_counter()
        room, found = np.empty(most, np.uint8), np.full(count, -1, np.int64)
        current_sample.get().count_finished = lambda: int(np.count_nonzero(found >= 0))
        kernel(room, found)
        seconds, ends = perf_counter() - started, found.tolist()
        for _ in range(min(1 + int(seconds / _SECONDS_PER_SAY), count)):
            self._judge(seconds / count, ends[-1] / count)
        current_counters().bytes_read += ends[-1]
        data = room[: ends[-1]].tobytes()
        return [data[start:end] or None for start, end in zip([0, *ends], ends, strict=False)]

    async def read(self, uri: str, reservation: Reservation) -> bytes:
        size = await blocking_pool.run(os.path.getsize, local_path(uri))
        await reservation.grow(min(size, self.max_bytes))
        return await blocking_pool.run(self.read_blocking, uri)

    async def read_range(
        self, uri: str, start: int, stop: int, version: FileVersion, reservation: Reservation
    ) -> bytes:
        await reservation.grow(stop - start)
        return await blocking_pool.run(self.read_part, uri, start, stop, version)

    async def stream(self, uri: str, on_open: OnOpen) -> AsyncGenerator[bytes, None]:
        with no_fork:
            from aiofiles.threadpool.binary import AsyncFileIO

        opened = await blocking_pool.run(_OpenFile, uri, self._open)
        on_open(opened.size, None)
        file = AsyncFileIO(opened, asyncio.get_running_loop(), _SharedThreads())
        while chunk := await file.read(_CHUNK):
            current_counters().bytes_read += len(chunk)
            yield chunk

    async def list(self, uri: str, recursive: bool) -> list[str]:
        return await blocking_pool.run(lambda: sorted(_names_under(local_path(uri), recursive)))

    async def version(self, uri: str) -> FileVersion:
        return await blocking_pool.run(self.version_blocking, uri)

    def concurrency(self) -> int:
        fitting = MOST_BYTES_IN_FLIGHT // (self._usual_size + 1)
        return max(1, min(int(fitting), FIRST_CONCURRENCY)) if self.slow else FIRST_CONCURRENCY

    def read_blocking(self, path: str) -> bytes:
        data = self.read_if_small(path, self.max_bytes)
        assert data is not None
        return data

    def read_if_small(self, path: str, most: int = SMALL_READ) -> bytes | None:
        """Read on this thread, unless the file's stated size is above `most`."""
        if not path:
            raise FileNotFoundError("the path or URL is empty")
        started = perf_counter()
        descriptor = self._open(path)
        try:
            size = os.fstat(descriptor).st_size
            if size > self.max_bytes:
                raise too_large(path, self.max_bytes)
            if size > most:
                return None
            data = os.read(descriptor, size + 1)
            if len(data) != size or not size:
                data = self._read_on(descriptor, path, data)
        except IsADirectoryError as error:
            error.filename = path
            raise
        finally:
            finished = perf_counter()
            os.close(descriptor)
        self._count(len(data), started, finished)
        return data

    def read_part(self, path: str, start: int, stop: int, version: FileVersion) -> bytes:
        """Read on this thread, within `version`."""
        started = perf_counter()
        kept = _lately_opened.get((path, version))
        file = kept or self._open_for_a_moment(path, version)
        data = _read_at(descriptor := file.fileno(), path, start, stop)
        finished = perf_counter()
        status = os.fstat(descriptor)  # afterwards, to notice a write during the read
        self._count(len(data), started, finished)
        if _version(status) == version and (status.st_nlink or not kept):
            return data
        _lately_opened.pop((path, version), None)
        if kept:  # it may only have been deleted, or replaced
            return self.read_part(path, start, stop, version)
        raise source_changed(path)

    def _open_for_a_moment(self, path: str, version: FileVersion) -> "_OpenFile":
        """On Windows an open file could not be replaced, and threads could not share it."""
        file, key = _OpenFile(path, self._open), (path, version)
        if sys.platform != "win32" and len(_lately_opened) < _MOST_KEPT_OPEN:
            _lately_opened[key], loop = file, background_loop()
            forget = functools.partial(loop.call_later, context=contextvars.Context())
            call_soon(loop, forget, _SECONDS_KEPT_OPEN, _lately_opened.pop, key, None)
        return file

    @contextlib.contextmanager
    def open_version(
        self, path: str, version: FileVersion
    ) -> Iterator[Callable[[int, int], bytes]]:
        """For many parts in a row. What was read holds only if the block ends without an error."""
        with _OpenFile(path, self._open) as file:
            try:
                yield functools.partial(_read_at, file.fileno(), path)
            finally:
                if _version(os.fstat(file.fileno())) != version:
                    raise source_changed(path)

    def version_blocking(self, path: str) -> FileVersion:
        with _OpenFile(path, self._open) as file:
            return _version(os.fstat(file.fileno()))

    def _count(self, size: int, started: float, finished: float) -> None:
        # Each call until `finished` also waited for the GIL. So did the next, for nothing else.
        excused = 6 * (perf_counter() - finished) + size * _SECONDS_PER_CACHED_BYTE
        self._judge(finished - started - excused, size)
        current_counters().bytes_read += size

    def _judge(self, seconds: float, size: float) -> None:
        if seconds > _SLOW_SECONDS:
            self._score = min(self._score + 1, _SLOW_AFTER)
            self.slow |= self._score == _SLOW_AFTER
            self._usual_size += (size - self._usual_size) / 4
        elif self._score > 0:
            self._score -= 1
        else:
            self.slow = False

    def _read_on(self, descriptor: int, path: str, start: bytes) -> bytes:
        """Finish a file whose stated size was no guide, such as a pipe."""
        data = bytearray(start)
        while len(data) <= self.max_bytes:
            if not (chunk := os.read(descriptor, _CHUNK)):
                return bytes(data)
            data += chunk
        raise too_large(path, self.max_bytes)


def _read_at(descriptor: int, path: str, start: int, stop: int) -> bytes:
    data = b""
    while (missing := min(stop - start - len(data), 1 << 30)) > 0:
        if sys.platform == "win32":  # no other thread has this descriptor
            os.lseek(descriptor, start + len(data), os.SEEK_SET)
            part = os.read(descriptor, missing)
        else:
            part = os.pread(descriptor, missing, start + len(data))
        if not part:
            raise source_changed(path)
        data += part
    return data


def _version(status: os.stat_result) -> FileVersion:
    return _version_from(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@functools.lru_cache(maxsize=256)  # writing them out takes a fifth of a small read's time
def _version_from(size: int, modified: int, changed: int, inode: int) -> FileVersion:
    return FileVersion(size, f"{modified} {changed} {inode}")


def _names_under(folder: str, recursive: bool) -> Iterator[str]:
    """Links to folders are passed over, since they may form a loop."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if recursive and entry.is_dir(follow_symlinks=False):
                yield from (f"{entry.name}/{name}" for name in _names_under(entry.path, True))
            elif entry.is_file():
                yield entry.name


class _OpenFile(io.FileIO):
    """Closed by whoever holds it last: a thread may be opening or reading it when we cancel."""

    def __init__(self, path: str, opener: Opener) -> None:
        super().__init__(path, opener=lambda *_: opener(path))
        self.size = os.fstat(self.fileno()).st_size

    def __del__(self) -> None:
        self.close()


def _open(path: str) -> int:
    try:
        return os.open(local_path(path), _FLAGS)
    except OSError:  # its message quotes the path, with any password or signature in it
        if not resembles_uri(local_path(path)):
            raise
    hint = "" if "://" in path else "; pass a URI as a str, since pathlib turns // into /"
    raise ReadError(f"{redact(path)} is neither a path nor a URI ({', '.join(SCHEMES)}){hint}")


class _SharedThreads(Executor):
    """Keeps aiofiles off the default executor, where a stuck call would hold up the exit."""

    def submit(self, function: Callable[..., T], /, *args: Any, **_: Any) -> Future[T]:
        future = Future[T]()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args))
                except BaseException as error:
                    future.set_exception(error)

        blocking_pool.submit(call)
        return future
