"""Whole downloads in temporary files, to read ranges from where the server is no help."""

import asyncio
import contextlib
import tempfile
import weakref
from collections.abc import AsyncGenerator, Callable

import xxhash

from asyncloader.runtime.offsets import read_at
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.backend import FileVersion, OnOpen
from asyncloader.storage.errors import source_changed, too_large

Stream = Callable[[str, OnOpen], AsyncGenerator[bytes, None]]

_MOST_FILES = 16
_DIGEST = "xxh3 "


def is_digest(version: FileVersion) -> bool:
    """Whether only the whole content can tell if a file is still this version."""
    return version.tag.startswith(_DIGEST)


class _TemporaryCopy:
    """Closed by whoever holds it last: a thread may be using it when it is dropped."""

    def __init__(self) -> None:
        self.size = 0
        self.validator: str | None = None
        self._digest = xxhash.xxh3_128()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False

    def append(self, chunk: bytes) -> None:
        self._digest.update(chunk)
        self.size += len(chunk)
        while chunk:
            chunk = chunk[self._file.write(chunk) :]

    def read(self, start: int, stop: int) -> bytes:
        part = memoryview(bytearray(max(0, min(stop, self.size) - start)))
        return part[: read_at(self._file.fileno(), part, start)].tobytes()

    def version(self) -> FileVersion:
        return FileVersion(self.size, _DIGEST + self._digest.hexdigest())

    def matches(self, version: FileVersion) -> bool:
        return version in (self.version(), (self.size, self.validator))


class Downloads:
    """Keeps the files that were used last. Callers that want the same one share its download."""

    def __init__(self, stream: Stream, max_bytes: int) -> None:
        self._stream, self._max_bytes = stream, max_bytes
        self._copies: dict[str, _TemporaryCopy] = {}  # the least recently used first
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    def holds(self, uri: str, version: FileVersion) -> bool:
        return uri in self._copies and self._copies[uri].matches(version)

    async def version(self, uri: str) -> FileVersion:
        """The file's version now, by its content."""
        return (await self._download(uri)).version()

    async def read(self, uri: str, start: int, stop: int, version: FileVersion) -> bytes:
        """At least the range's first byte."""
        if self.holds(uri, version):
            copy = self._copies[uri] = self._copies.pop(uri)
        elif not (copy := await self._download(uri)).matches(version):
            raise source_changed(uri)
        return await blocking_pool.run(copy.read, start, stop)

    async def _download(self, uri: str) -> _TemporaryCopy:
        earlier = self._copies.get(uri)
        async with self._locks.setdefault(uri, asyncio.Lock()):
            copy = self._copies.get(uri)
            if copy is None or copy is earlier:
                copy = await self._fill(uri, await blocking_pool.run(_TemporaryCopy))
                self._copies.pop(uri, None)
                self._copies[uri] = copy
                if len(self._copies) > _MOST_FILES:
                    del self._copies[next(iter(self._copies))]
            return copy

    async def _fill(self, uri: str, copy: _TemporaryCopy) -> _TemporaryCopy:
        most = self._max_bytes  # for a body of no stated size, which may not end

        def on_open(size: int | None, validator: str | None) -> None:
            nonlocal most
            most, copy.validator = size or most, validator

        async with contextlib.aclosing(self._stream(uri, on_open)) as chunks:
            async for chunk in chunks:
                if copy.size + len(chunk) > most:
                    raise too_large(uri, most)
                await blocking_pool.run(copy.append, chunk)
        return copy
