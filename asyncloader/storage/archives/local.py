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
from asyncloader.storage.archives.directory import Directory
from asyncloader.storage.archives.members import end_of, unpack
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
