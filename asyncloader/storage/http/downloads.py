"""Whole downloads in temporary files, to read ranges from where the server is no help."""

import asyncio
import contextlib
import shutil
import tempfile
import weakref
from collections.abc import AsyncGenerator, Callable

import xxhash

from asyncloader.runtime.offsets import read_at, write_at
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.backend import FileVersion, OnOpen
from asyncloader.storage.errors import source_changed, too_large

Stream = Callable[[str, OnOpen], AsyncGenerator[bytes, None]]

_FEWEST_FILES = 16
_SHARE_OF_FREE_DISK = 1 / 4
_DIGEST = "xxh3 "


def is_digest(version: FileVersion) -> bool:
    """Whether only the whole content can tell if a file is still this version."""
    return version.tag.startswith(_DIGEST)


class _TemporaryFile:
    """Holds downloads end to end, so that thousands take few descriptors.

    Closed by whoever holds it last: a thread may be using it when it is dropped.
    """

    def __init__(self) -> None:
        self.size = 0
        self.uris: set[str] = set()
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close).atexit = False


class _TemporaryCopy:
    def __init__(self, holder: _TemporaryFile) -> None:
        self.holder = holder
        self.size = 0
        self.validator: str | None = None
        self._start = holder.size
        self._digest = xxhash.xxh3_128()

    def append(self, chunk: bytes) -> None:
        self._digest.update(chunk)
        write_at(self.holder.file.fileno(), memoryview(chunk), self._start + self.size)
        self.size += len(chunk)
        self.holder.size += len(chunk)

    def read(self, start: int, stop: int) -> bytes:
        part = memoryview(bytearray(max(0, min(stop, self.size) - start)))
        return part[: read_at(self.holder.file.fileno(), part, self._start + start)].tobytes()

    def version(self) -> FileVersion:
        return FileVersion(self.size, _DIGEST + self._digest.hexdigest())

    def matches(self, version: FileVersion) -> bool:
        return version in (self.version(), (self.size, self.validator))


class Downloads:
    """Keeps the files that were used last, as many as a share of the disk holds.

    Callers that want the same one share its download.
    """

    def __init__(self, stream: Stream, max_bytes: int) -> None:
        self._stream, self._max_bytes = stream, max_bytes
        self._copies: dict[str, _TemporaryCopy] = {}
        self._files: dict[_TemporaryFile, None] = {}  # the least recently used first
        self._with_room: list[_TemporaryFile] = []  # that no download is writing to
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    def holds(self, uri: str, version: FileVersion) -> bool:
        return uri in self._copies and self._copies[uri].matches(version)

    async def version(self, uri: str) -> FileVersion:
        """The file's version now, by its content."""
        return (await self._download(uri)).version()

    async def read(self, uri: str, start: int, stop: int, version: FileVersion) -> bytes:
        """At least the range's first byte."""
        if self.holds(uri, version):
            copy = self._copies[uri]
            self._files[copy.holder] = self._files.pop(copy.holder)
        elif not (copy := await self._download(uri)).matches(version):
            raise source_changed(uri)
        return await blocking_pool.run(copy.read, start, stop)

    async def _download(self, uri: str) -> _TemporaryCopy:
        earlier = self._copies.get(uri)
        async with self._locks.setdefault(uri, asyncio.Lock()):
            copy = self._copies.get(uri)
            if copy is None or copy is earlier:
                room = await blocking_pool.run(_room_on_disk)
                # A file that is downloaded again must not pile up beside its older copies.
                spare = self._with_room.pop() if self._with_room and copy is None else None
                holder = spare or await blocking_pool.run(_TemporaryFile)
                copy = await self._fill(uri, _TemporaryCopy(holder))
                self._keep(uri, copy, room)
            return copy

    def _keep(self, uri: str, copy: _TemporaryCopy, room: float) -> None:
        holder = copy.holder
        if earlier := self._copies.get(uri):
            earlier.holder.uris.remove(uri)
            if not earlier.holder.uris:
                self._drop(earlier.holder)
        holder.uris.add(uri)
        self._copies[uri] = copy
        self._files.pop(holder, None)
        self._files[holder] = None
        if holder.size < room / _FEWEST_FILES:
            self._with_room.append(holder)
        while len(self._files) > _FEWEST_FILES and sum(file.size for file in self._files) > room:
            self._drop(next(iter(self._files)))

    def _drop(self, holder: _TemporaryFile) -> None:
        del self._files[holder]
        if holder in self._with_room:
            self._with_room.remove(holder)
        while holder.uris:
            del self._copies[holder.uris.pop()]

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


def _room_on_disk() -> float:
    return shutil.disk_usage(tempfile.gettempdir()).free * _SHARE_OF_FREE_DISK
