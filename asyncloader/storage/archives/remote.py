"""Archives on a server or in a bucket."""

import asyncio
import contextlib
import copy
import functools
import logging
import weakref
from collections.abc import Awaitable, Callable

from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.archives.archive import Archive, OpenArchives, advance, is_tar, parser_for
from asyncloader.storage.archives.backend import ArchiveBackend, Found
from asyncloader.storage.archives.directory import Directory
from asyncloader.storage.archives.paths import splits
from asyncloader.storage.backend import FileVersion, Identity, RemoteBackend
from asyncloader.storage.budget import Reservation
from asyncloader.storage.errors import ArchiveError, ReadError
from asyncloader.storage.http.downloads import is_digest
from asyncloader.storage.uris import is_bucket, join, redact, split

Parse = Callable[[], Awaitable[Directory]]
FindDirectory = Callable[[str, FileVersion, Parse], Awaitable[Directory]]
"""Gives an archive's directory from a cache, or else from the function."""

_MOST_FOLDERS_KEPT = 4096
_LONG_WALK = 1 << 30
_NO_FILE = "asyncloader-no-such-file"


class _Attempt(asyncio.Lock):
    """One try at opening an archive, whose failure all who have waited for it share."""

    error: OSError | None = None


class RemoteArchiveBackend(ArchiveBackend[RemoteBackend]):
    """A `RemoteBackend`. x.zip/ may be a mere folder, or the server may have both.

    Files are sought where the first was found. One that is missing there is sought in the other
    place, and once both are known, each file's whole URL is tried first.
    """

    def __init__(
        self,
        plain: RemoteBackend,
        archives: OpenArchives,
        max_bytes: int,
        find_directory: FindDirectory,
    ) -> None:
        super().__init__(plain, archives, max_bytes)
        self._find_directory = find_directory
        self._folders: dict[str, str] = {}  # each with a file that was served from it
        self._attempts = weakref.WeakValueDictionary[str, _Attempt]()

    async def read_if_changed(
        self, uri: str, validator: str | None, reservation: Reservation
    ) -> tuple[bytes | None, str | None]:
        async def inside(archive: Archive, name: str) -> tuple[bytes | None, str | None]:
            tag = archive.version_of(archive.member(uri, name)).tag
            if tag == validator:
                return None, tag
            return await self._read_member(uri, reservation, archive, name), tag

        plainly = functools.partial(self._plain.read_if_changed, uri, validator, reservation)
        return await self._either(uri, inside, plainly)

    async def validator(self, uri: str) -> str | None:
        if await self._open(uri):
            return (await self.version(uri)).tag
        return await self._plain.validator(uri)

    async def identity(self, uri: str) -> Identity:
        return await self._plain.identity(uri)

    async def _has_changed(self, archive: Archive) -> bool:
        """Where only the content tells, asking would be another download of it all."""
        return not is_digest(archive.version) and await super()._has_changed(archive)

    def _known(self, uri: str) -> Found | None:
        found = self._archives.find(uri)
        return None if found and self._folders and _bare(found[0].uri) in self._folders else found

    async def _may_be_elsewhere(self, uri: str) -> bool:
        if not (locations := [location for location, _ in splits(uri)]):
            return False
        if (witness := self._folders.get(folder := _bare(locations[-1]))) is None:
            with contextlib.suppress(OSError):
                if self._archives.find(uri) and await self._is_in_a_folder(uri, locations):
                    return True
            return False
        async with self._attempts.setdefault(locations[-1], _Attempt()):
            if not self._archives.find(uri):
                try:
                    await self._open_archive(locations[-1])
                except OSError as error:
                    if _says_no_archive(error):
                        return False
                    raise
                # A page that stood in for every file for a moment made no folder of it.
                with contextlib.suppress(OSError):
                    if not await self._is_served(witness):
                        self._folders.pop(folder, None)
        return True

    async def _open(self, uri: str) -> Found | None:
        if not (locations := [location for location, _ in splits(uri)]):
            return None
        if _bare(locations[-1]) in self._folders:
            found = self._archives.find(uri)
            return found if found and not await self._is_served(uri) else None
        attempt = self._attempts.setdefault(locations[-1], _Attempt())
        async with attempt:
            if (found := self._known(uri)) or _bare(locations[-1]) in self._folders:
                return found
            if attempt.error is None:
                try:
                    return await self._open_first(uri, locations)
                except OSError as error:
                    attempt.error = copy.copy(error)  # a loader adds its notes to each
                    del self._attempts[locations[-1]]
                    raise
        # The first file may have been all that was missing from a folder.
        if _says_no_archive(attempt.error) and await self._is_served(uri):
            self._note_folders(uri, locations)
            return None
        raise copy.copy(attempt.error)

    async def _open_first(self, uri: str, locations: list[str]) -> Found | None:
        errors = list[OSError]()
        try:
            if await self._is_in_a_folder(uri, locations):
                return None
        except ReadError as error:
            if not error.status:  # some servers answer 500 for a path through a file
                raise
            errors.append(error)
        for location, name in splits(uri):
            try:
                return await self._open_archive(location), name
            except OSError as error:
                errors.append(error)
        failure = next((e for e in errors if not isinstance(e, FileNotFoundError)), errors[0])
        if _says_no_archive(failure) and await self._is_served(uri):
            self._note_folders(uri, locations)  # on a site that answers for any name
            return None
        raise failure

    async def _is_in_a_folder(self, uri: str, locations: list[str]) -> bool:
        if not await self._is_served(uri) or await self._serves_any_name(uri, locations[-1]):
            return False
        self._note_folders(uri, locations)
        return True

    async def _serves_any_name(self, uri: str, location: str) -> bool:
        """Some sites answer with a page in the place of a 404."""
        with contextlib.suppress(OSError):
            if not is_bucket(uri):
                await self._plain.validator(join(location, _NO_FILE))
                return True
        return False

    async def _is_served(self, uri: str) -> bool:
        """Whether the server has it under that very name, as if the archive were a folder."""
        try:
            if not split(uri)[1].endswith("/"):
                await self._plain.validator(uri)
            elif not (is_bucket(uri) and await self._plain.list(uri, True)):
                return False
        except OSError as error:
            if _is_absence(error):
                return False
            raise
        return True

    def _note_folders(self, uri: str, locations: list[str]) -> None:
        if len(self._folders) >= _MOST_FOLDERS_KEPT:
            self._folders.clear()
        self._folders |= dict.fromkeys(map(_bare, locations), uri)

    async def _open_archive(self, uri: str) -> Archive:
        version = await self._plain.version(uri)
        directory = self._archives.known_directory(uri, version)
        parse = functools.partial(self._parse, uri, version)
        directory = directory or await self._find_directory(uri, version, parse)
        return self._archives.add(uri, version, directory)

    async def _parse(self, uri: str, version: FileVersion) -> Directory:
        if is_tar(uri) and version.size > _LONG_WALK:
            logging.getLogger("asyncloader").warning(
                "%s has no list of its files, so finding them may take reading all its %.0f GB; "
                "cache= keeps the list for later runs, and a zip file needs no such pass",
                redact(uri),
                version.size / 1e9,
            )
        try:
            parser = parser_for(uri, version.size)
            wanted = advance(parser, None)
            while isinstance(wanted, range):
                data = await self._fetch(uri, version, wanted.start, wanted.stop)
                wanted = await blocking_pool.run(advance, parser, data)
        except ValueError as problem:
            raise self._archives.refuse(uri, version, problem) from None
        return wanted


def _is_absence(error: OSError) -> bool:
    """Servers refuse a path in many ways. A fault that may pass says nothing about it."""
    if status := getattr(error, "status", None):
        return status < 500 and status not in (408, 429)
    return isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError)


def _says_no_archive(error: OSError) -> bool:
    """A web server may answer a folder's name with a page of links."""
    return isinstance(error, ArchiveError) or _is_absence(error)


def _bare(uri: str) -> str:
    """Without a query, since each file of a folder may have a signature of its own."""
    return "".join(split(uri)[:2])
