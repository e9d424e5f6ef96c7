"""Local files, and the members of local archives, on the caller's thread."""

import os
import threading
import weakref

from asyncloader.runtime.fork import after_fork
from asyncloader.storage.archives.archive import (
    Archive,
    OpenArchives,
    advance,
    check_size,
    parser_for,
    unreadable,
)
from asyncloader.storage.archives.directory import Directory, Member
from asyncloader.storage.archives.members import READABLE, end_of, unpack
from asyncloader.storage.archives.paths import may_enter_archive, splits
from asyncloader.storage.backend import FileVersion
from asyncloader.storage.budget import SMALL_READ
from asyncloader.storage.files import LocalFiles, Opener

_opening = weakref.WeakValueDictionary[str, threading.Lock]()
after_fork(_opening.clear)


class LocalFilesAndArchives(LocalFiles):
    """Trusts an open archive until a read fails. One that was replaced is opened anew."""

    def __init__(self, max_bytes: int, opener: Opener | None, archives: OpenArchives) -> None:
        super().__init__(max_bytes, opener)
        self.archives = archives

    def read_if_small(self, path: str, most: int = SMALL_READ) -> bytes | None:
        if not may_enter_archive(path):
            return LocalFiles.read_if_small(self, path, most)
        if known := self.archives.find(path):
            try:
                return self._read_member(path, *known, most)
            except OSError:  # the archive may be another by now
                self.archives.forget(known[0])
        if found := self.locate(path):
            return self._read_member(path, *found, most)
        return LocalFiles.read_if_small(self, path, most)

    def read_many(self, paths: list[str], below: int) -> list[bytes | None]:
        """If the first is in an open archive, only that archive's members are read."""
        first = os.fspath(paths[0])
        if not (may_enter_archive(first) and (known := self.archives.find(first))):
            return super().read_many(paths, below)
        archive, most = known[0], min(below, self.max_bytes)
        members = [self._small_member(archive, os.fspath(path), most) for path in paths]
        spans = [(member.start, end_of(member)) if member else (0, 0) for member in members]
        parts = self.read_many_parts(archive.uri, spans, archive.version)
        return list(map(_unpacked_or_none, members, parts))

    def _small_member(self, archive: Archive, path: str, below: int) -> Member | None:
        known = self.archives.find(path)
        if known and known[0] is archive and (member := archive.directory.find(known[1])):
            is_small = 0 < member.size < below and member.packed_size < below
            if is_small and member.kind in READABLE and known[1][-1] != "/":
                return member
        return None

    def locate(self, path: str) -> tuple[Archive, str] | None:
        """The archive that `path` passes through now, and the name inside it."""
        for location, name in splits(path):
            if os.path.isfile(location):
                with _opening.setdefault(location, threading.Lock()):
                    version = self.version_blocking(location)
                    directory = self.archives.known_directory(location, version)
                    directory = directory or self._parse(location, version)
                    return self.archives.add(location, version, directory), name
        return None

    def _parse(self, path: str, version: FileVersion) -> Directory:
        try:
            parser = parser_for(path, version.size)
            wanted = advance(parser, None)
            with self.open_version(path, version) as read:
                while isinstance(wanted, range):
                    wanted = advance(parser, read(wanted.start, wanted.stop))
        except ValueError as problem:
            raise self.archives.refuse(path, version, problem) from None
        return wanted

    def _read_member(self, path: str, archive: Archive, name: str, most: int) -> bytes | None:
        member = archive.member(path, name)
        check_size(path, member, self.max_bytes)
        if member.size > most:
            return None
        data = self.read_part(archive.uri, member.start, end_of(member), archive.version)
        try:
            return unpack(member, data)
        except ValueError as problem:
            raise unreadable(path, problem) from None


def _unpacked_or_none(member: Member | None, data: bytes | None) -> bytes | None:
    try:
        return unpack(member, data) if member and data else None
    except ValueError:  # reading it alone will say what is wrong
        return None
