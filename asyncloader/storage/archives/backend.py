"""The backend for paths that may pass through an archive, over the one for the archive itself."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, Generic, TypeVar, TypeVarTuple

from asyncloader.runtime.loop import background_loop, on_loop
from asyncloader.runtime.steps import MOST_INLINE_BYTES
from asyncloader.runtime.threads import blocking_pool, cpu_pool
from asyncloader.storage.archives.archive import Archive, OpenArchives, check_size, unreadable
from asyncloader.storage.archives.directory import Member
from asyncloader.storage.archives.local import LocalFilesAndArchives
from asyncloader.storage.archives.members import (
    HEADER_BYTES,
    IN_TAR,
    Unpacker,
    end_of,
    header_length,
    is_compressed,
    unpack,
)
from asyncloader.storage.archives.paths import as_folder
from asyncloader.storage.backend import Backend, FileVersion, OnOpen
from asyncloader.storage.budget import SMALL_READ, ByteBudget, Reservation
from asyncloader.storage.errors import SourceChangedError, source_changed, too_large
from asyncloader.storage.http.downloads import Downloads
from asyncloader.storage.ranged import read_in_parts

T = TypeVar("T")
Args = TypeVarTuple("Args")
B = TypeVar("B", bound=Backend)
Found = tuple[Archive, str]
Names = list[str]
ReadUnchecked = Callable[[str, int, int, FileVersion], Awaitable[bytes | None]]

_PART = 4 << 20
_MOST_INFLATED_INLINE = 16 << 10
_MOST_GROWTH = 10  # of a member that is unpacked to disk; videos and Parquet hardly shrink
_MOST_STARTS_KEPT = 4096


class ArchiveBackend(ABC, Generic[B]):
    """A `Backend`. A path that turns out to enter no archive goes to `plain` as it is."""

    def __init__(self, plain: B, archives: OpenArchives, max_bytes: int) -> None:
        self._plain = plain
        self._archives = archives
        self._max_bytes = max_bytes
        self._unpacked = Downloads(self.stream, max_bytes)
        self._read_unchecked: ReadUnchecked | None = getattr(plain, "read_unchecked", None)
        self._starts: dict[tuple[str, FileVersion, int], int] = {}

    @abstractmethod
    async def _open(self, uri: str) -> Found | None:
        """Find out whether `uri` passes through an archive that is not open yet."""

    def _known(self, uri: str) -> Found | None:
        """The open archive that `uri` can be read from without a look."""
        return self._archives.find(uri)

    async def _may_be_elsewhere(self, uri: str) -> bool:
        """After `uri` was not found: whether another try would look in another place."""
        return False

    async def _has_changed(self, archive: Archive) -> bool:
        version = None
        try:
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                version = await self._plain.version(archive.uri)
        finally:
            if version != archive.version:
                self._archives.forget(archive)
        return version != archive.version

    async def _find_now(self, uri: str) -> Found | None:
        known = self._known(uri)
        return known if known and not await self._has_changed(known[0]) else await self._open(uri)

    async def _either(
        self,
        uri: str,
        inside: "Callable[[*Args, Archive, str], Awaitable[T]]",
        plainly: "Callable[[*Args], Awaitable[T]]",
        *args: *Args,
    ) -> T:
        """Trusts an open archive until a read fails. One that was replaced is opened anew."""
        is_last_try = False
        while True:
            try:
                if known := self._known(uri):
                    try:
                        return await inside(*args, known[0], known[1])
                    except SourceChangedError:
                        self._archives.forget(known[0])
                    except FileNotFoundError:
                        if not await self._has_changed(known[0]):
                            raise
                found = await self._open(uri)
                return await (inside(*args, found[0], found[1]) if found else plainly(*args))
            except FileNotFoundError:
                if is_last_try or not await self._may_be_elsewhere(uri):
                    raise
            is_last_try = True

    def read(self, uri: str, reservation: Reservation) -> Coroutine[Any, Any, bytes]:
        return self._either(uri, self._read_member, self._plain.read, uri, reservation)

    async def read_range(
        self, uri: str, start: int, stop: int, version: FileVersion, reservation: Reservation
    ) -> bytes:
        async def inside(archive: Archive, name: str) -> bytes:
            member = archive.member(uri, name)
            if archive.version_of(member) != version:
                raise source_changed(uri)
            await reservation.grow(stop - start)
            if stop - start == member.size:  # so its CRC can be checked
                return await self._read_member(uri, reservation, archive, name)
            if not is_compressed(member):
                offset = await self._start_of_content(uri, archive, member)
                return await self._fetch(
                    archive.uri, archive.version, offset + start, offset + stop
                )
            if member.size > max(self._max_bytes, _MOST_GROWTH * member.packed_size):
                raise too_large(uri, self._max_bytes)
            return await self._unpacked.read(uri, start, stop, version)

        plainly = functools.partial(self._plain.read_range, uri, start, stop, version, reservation)
        return await self._either(uri, inside, plainly)

    async def stream(self, uri: str, on_open: OnOpen) -> AsyncGenerator[bytes, None]:
        loop, has_begun = background_loop(), False
        for is_last_try in False, True:
            found = await on_loop(loop, self._find_now(uri))
            chunks = (
                self._stream(uri, *found, on_open) if found else self._plain.stream(uri, on_open)
            )
            try:
                async with contextlib.aclosing(chunks):
                    async for chunk in chunks:
                        has_begun = True
                        yield chunk
                return
            except FileNotFoundError:
                if has_begun or is_last_try or not await on_loop(loop, self._may_be_elsewhere(uri)):
                    raise

    async def list(self, uri: str, recursive: bool) -> Names:
        if (names := await self.list_with_folders(uri)) is None:
            return await self._plain.list(uri, recursive)
        return [name for name in names if name[-1] != "/" and (recursive or "/" not in name)]

    async def list_with_folders(self, uri: str) -> Names | None:
        """None unless `uri` is an archive, or a folder in one."""
        found = await self._find_now(as_folder(uri))
        return found and await cpu_pool.run(found[0].names_under, uri, found[1])

    async def version(self, uri: str) -> FileVersion:
        async def inside(archive: Archive, name: str) -> FileVersion:
            return archive.version_of(archive.member(uri, name))

        if known := self._known(uri):
            await self._has_changed(known[0])  # and if so, it is opened anew
        return await self._either(uri, inside, lambda: self._plain.version(uri))

    def concurrency(self) -> int:
        return self._plain.concurrency()

    async def _read_member(
        self, uri: str, reservation: Reservation, archive: Archive, name: str
    ) -> bytes:
        member = archive.member(uri, name)
        check_size(uri, member, self._max_bytes)
        if member.size > SMALL_READ:
            await reservation.grow(member.size)
        start, stop = member.start, end_of(member)
        is_quick = member.size <= (
            _MOST_INFLATED_INLINE if is_compressed(member) else MOST_INLINE_BYTES
        )
        if 0 < stop - start <= min(SMALL_READ, self._max_bytes):
            # A zip's CRC proves the content. Only if it fails is the archive's version of interest.
            if (
                self._read_unchecked
                and member.kind != IN_TAR
                and (data := await self._read_unchecked(archive.uri, start, stop, archive.version))
            ):
                with contextlib.suppress(ValueError):
                    if is_quick:
                        return unpack(member, data)
                    return await cpu_pool.run(unpack, member, data)
            data = await self._plain.read_range(
                archive.uri, start, stop, archive.version, reservation
            )
        else:
            data = await self._fetch(archive.uri, archive.version, start, stop)
        try:
            return unpack(member, data) if is_quick else await cpu_pool.run(unpack, member, data)
        except ValueError as problem:
            raise unreadable(uri, problem) from None

    async def _stream(
        self, uri: str, archive: Archive, name: str, on_open: OnOpen
    ) -> AsyncGenerator[bytes, None]:
        member, loop = archive.member(uri, name), background_loop()
        on_open(*archive.version_of(member))
        first = await on_loop(loop, self._start_of_content(uri, archive, member))
        end, unpacker = first + member.packed_size, Unpacker(member)
        with _as_damage(uri):
            for start in range(first, end, 2 * _PART):
                stop = min(start + 2 * _PART, end)
                data = await on_loop(loop, self._fetch(archive.uri, archive.version, start, stop))
                steps = unpacker.feed(data)
                while (step := await cpu_pool.run(next, steps, None)) is not None:
                    if step:
                        yield step
            unpacker.finish()

    async def _start_of_content(self, uri: str, archive: Archive, member: Member) -> int:
        if member.kind == IN_TAR:
            return member.start
        if (start := self._starts.get(key := (*archive[:2], member.start))) is None:
            stop = min(member.start + HEADER_BYTES, member.stop)
            header = await self._fetch(archive.uri, archive.version, member.start, stop)
            with _as_damage(uri):
                start = member.start + header_length(member, header)
                if not is_compressed(member) and member.size != member.packed_size:
                    raise ValueError("it is damaged: the archive states two sizes for it")
            if len(self._starts) >= _MOST_STARTS_KEPT:
                self._starts.clear()
            self._starts[key] = start
        return start

    def _fetch(self, uri: str, version: FileVersion, start: int, stop: int) -> Awaitable[bytes]:
        """Outside the budget, where the caller has made room for all of it."""

        def read(start: int, stop: int) -> Awaitable[bytes]:
            return self._plain.read_range(uri, start, stop, version, Reservation(ByteBudget()))

        return read_in_parts(read, range(start, stop), min(_PART, self._max_bytes))


class LocalArchiveBackend(ArchiveBackend[LocalFilesAndArchives]):
    async def _open(self, uri: str) -> Found | None:
        return await blocking_pool.run(self._plain.locate, uri)


@contextlib.contextmanager
def _as_damage(uri: str) -> Iterator[None]:
    try:
        yield
    except ValueError as problem:
        raise unreadable(uri, problem) from None
