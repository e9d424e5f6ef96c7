"""One version of an archive, and the archives that a reader has opened."""

import errno
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from asyncloader.runtime.fork import after_fork
from asyncloader.storage.archives.directory import Directory, Kind, Member, Parsing
from asyncloader.storage.archives.members import READABLE, why_unreadable
from asyncloader.storage.archives.paths import is_plain_already, may_enter_archive, splits
from asyncloader.storage.archives.tar_directory import COMPRESSED, TarWalk
from asyncloader.storage.archives.zip_directory import parse_zip
from asyncloader.storage.backend import FileVersion
from asyncloader.storage.errors import ArchiveError, NotFoundError, too_large
from asyncloader.storage.uris import is_remote, redact, split

_MOST_BYTES_KEPT = 1 << 30
_BYTES_FOR_AN_ARCHIVE = 1024
_MOST_FAULTS_KEPT = 1024
# What can be read in the time that one more read takes to start.
_LONGEST_LOCAL_GAP = 16 << 10
_LONGEST_REMOTE_GAP = 1 << 20

Key = tuple[str, FileVersion]

_directories = weakref.WeakValueDictionary[Key, Directory]()
"""Datasets over one archive share its directory, once each has seen the version for itself."""
_lock = threading.Lock()


class Archive(NamedTuple):
    uri: str
    version: FileVersion
    directory: Directory

    def member(self, uri: str, name: str) -> Member:
        """The file `name`, for which `uri` stands in errors."""
        member = self.directory.find(name)
        if member is None or name[-1] == "/":
            raise self._missing(uri, name)
        if member.kind not in READABLE:
            raise unreadable(uri, why_unreadable(member.kind))
        return member

    def version_of(self, member: Member) -> FileVersion:
        return FileVersion(member.size, f"{self.version.tag} of {self.version.size} bytes")

    def is_folder(self, name: str) -> bool:
        return not name or any(self.directory.starting_with(name.rstrip("/") + "/"))

    def names_under(self, uri: str, folder: str) -> list[str]:
        """Relative to a folder whose name ends in a slash. So do those of the folders listed."""
        if not self.is_folder(folder):
            raise self._missing(uri, folder)
        for link in self.directory.links_to_folders:
            if link.startswith(folder):  # its files would be left out
                raise unreadable(uri, f"{link!r}: {why_unreadable(Kind.LINK_TO_FOLDER)}")
        names = (name[len(folder) :] for name in self.directory.starting_with(folder))
        return list(filter(None, names))

    def _missing(self, uri: str, name: str) -> OSError:
        if self.is_folder(name):
            return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), redact(uri))
        if any(self.directory.find(inner) for inner, _ in splits(name)):
            return unreadable(uri, "it is in an archive inside an archive; unpack the outer one")
        hint = "; a path cannot leave it by .." if name.startswith("../") else ""
        names = self.directory.starting_with("")
        top = next((n.partition("/")[0] for n in names if not n.startswith((".", "__MACOSX"))), "")
        if top and next(self.directory.starting_with(f"{top}/{name}"), None):
            hint = f"; it has one in its folder {top!r}, so add that to the path"
        return NotFoundError(f"cannot read {redact(uri)}: the archive has no such file{hint}")


def check_size(uri: str, member: Member, max_bytes: int) -> None:
    # Packing can add a little. What adds more is not a member, whatever size it states.
    if member.size > max_bytes or member.packed_size > 2 * max_bytes + 1024:
        raise too_large(uri, max_bytes)


def unreadable(uri: str, problem: object) -> ArchiveError:
    return ArchiveError(f"cannot read {redact(uri)}: {problem}")


def is_tar(uri: str) -> bool:
    return _suffix(uri) == "tar"


def parser_for(uri: str, size: int) -> Parsing:
    if (suffix := _suffix(uri)) == "zip":
        return parse_zip(size)
    if suffix == "tar":
        return TarWalk(size, _LONGEST_REMOTE_GAP if is_remote(uri) else _LONGEST_LOCAL_GAP).parse()
    if suffix in ("7z", "rar"):
        raise ValueError(f"a .{suffix} file cannot be read in place; repack it as a .zip")
    raise ValueError(COMPRESSED)


def advance(parser: Parsing, data: Any) -> range | Directory:
    """What the parser wants next, or what it has made. It starts on None."""
    try:
        return parser.send(data)
    except StopIteration as done:
        directory: Directory = done.value
        return directory


def _suffix(uri: str) -> str:
    return (split(uri)[1] if is_remote(uri) else uri).rpartition(".")[2].lower()


class OpenArchives:
    """For any thread. It pickles as its directories, so that workers need not read them again."""

    def __init__(self, directories: Iterable[tuple[Key, Directory]] = ()) -> None:
        self._archives: dict[str, Archive] = {}  # the oldest first
        self.get = self._archives.get
        self._nbytes = 0
        self._faults: dict[Key, str] = {}
        self._brought = {
            key: _directories.setdefault(key, directory) for key, directory in directories
        }

    def __reduce__(self) -> Any:
        opened = {(one.uri, one.version): one.directory for one in self._archives.copy().values()}
        return OpenArchives, (list((self._brought | opened).items()),)

    def find(self, uri: str) -> tuple[Archive, str] | None:
        """The open archive that `uri` passes through, and the name inside it."""
        end = suffix.end() if (suffix := may_enter_archive(uri)) else 0
        if (archive := self.get(uri[:end])) and is_plain_already(uri, end):  # as nearly always
            return archive, uri[end + 1 :]
        for location, name in splits(uri):
            if archive := self.get(location):
                return archive, name
        return None

    def known_directory(self, uri: str, version: FileVersion) -> Directory | None:
        """Raises again if that version was found to be damaged, which may have taken long."""
        if problem := self._faults.get((uri, version)):
            raise unreadable(uri, problem)
        return _directories.get((uri, version))

    def refuse(self, uri: str, version: FileVersion, problem: ValueError) -> ArchiveError:
        if len(self._faults) >= _MOST_FAULTS_KEPT:
            self._faults.clear()
        self._faults[uri, version] = str(problem)
        return unreadable(uri, problem)

    def add(self, uri: str, version: FileVersion, directory: Directory) -> Archive:
        archive = Archive(uri, version, directory)
        with _lock:
            self._remove(uri)
            _directories[uri, version] = directory
            while self._nbytes > _MOST_BYTES_KEPT:
                self._remove(next(iter(self._archives)))
            self._archives[uri] = archive
            self._nbytes += directory.nbytes + _BYTES_FOR_AN_ARCHIVE
        return archive

    def forget(self, archive: Archive) -> None:
        with _lock:
            if self.get(archive.uri) is archive:
                self._remove(archive.uri)

    def _remove(self, uri: str) -> None:
        if archive := self._archives.pop(uri, None):
            self._nbytes -= archive.directory.nbytes + _BYTES_FOR_AN_ARCHIVE


def _free_lock() -> None:
    global _lock
    _lock = threading.Lock()


after_fork(_free_lock)
