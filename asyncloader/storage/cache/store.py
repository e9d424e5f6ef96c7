"""Named blobs in a folder, read through memory maps. A fault in it is only ever a miss."""

import contextlib
import logging
import os
import sqlite3
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asyncloader.storage.cache.appender import Appender, Blob, checksum_of, key_of
from asyncloader.storage.cache.catalogue import Catalogue, Entry
from asyncloader.storage.cache.folder import prepare_folder
from asyncloader.storage.cache.segments import Mappings

_MOST_REMEMBERED = 100_000
_IDLE_SECONDS = 600

_logger = logging.getLogger("asyncloader")
_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Relabel(NamedTuple):
    """Another name, note and time for the bytes of an entry."""

    name: str
    entry: Entry
    new_name: str
    note: Any
    checked: float


class Store:
    """Thread-safe and picklable. Only `remembered` and `start_epoch` never block."""

    def __init__(self, folder: str | os.PathLike[str], limit: float | None = None) -> None:
        self.__setstate__((*prepare_folder(folder, limit), time.time()))

    def __getstate__(self) -> tuple[Path, int, float]:
        return self.folder, self.limit, self.run_started

    def __setstate__(self, state: tuple[Path, int, float]) -> None:
        self.folder, self.limit, self.run_started = state
        self.full = False
        self.reserved: dict[object, int] = {}
        """The sizes of the files that are being put piece by piece."""
        self._warned = False
        self._entries: dict[str, Entry] = {}
        self._mappings = Mappings(self.folder)
        self._catalogue = Catalogue(
            self.folder, on_replaced=self._entries.clear, before_evicting=self._mappings.drop
        )
        self._appender = Appender(self.folder, self.limit, self._catalogue, self._mappings)
        self._touched: dict[str, float] = {}
        _stores.add(self)

    def start_epoch(self) -> None:
        """Look again at what may have changed: the room that is left, and the folder's files."""
        self._catalogue.recheck()
        self._mappings.recheck()
        self.full = False

    def remembered(self, name: str) -> Entry | None:
        return self._entries.get(name)

    def find(self, name: str) -> Entry | None:
        return self._entries.get(name) or self.find_all([name])[0]

    def find_all(self, names: Sequence[str]) -> list[Entry | None]:
        found = {name: self._entries.get(name) for name in names}
        unknown = {key_of(name): name for name, entry in found.items() if entry is None}
        with self._faults_as_misses():
            for key, entry in self._catalogue.find(list(unknown)).items():
                found[unknown[key]] = entry
                self._remember(unknown[key], entry)
        return [found[name] for name in names]

    def view(self, name: str, entry: Entry) -> memoryview | None:
        """The entry's bytes, read-only and not copied. A damaged entry is discarded."""
        data = self._intact(name, entry)
        idle = time.time() - self._touched.get(entry.segment, 0)
        if data is not None and idle > _IDLE_SECONDS / 10:
            self._touched[entry.segment] = time.time()
            with self._faults_as_misses():
                self._catalogue.touch(entry.segment)
        return data

    def _intact(self, name: str, entry: Entry) -> memoryview | None:
        start, end = entry.start, entry.start + entry.size
        try:
            mapping = self._mappings.covering(entry.segment, end)
        except OSError:
            self.discard(name, entry)
            return None
        data = mapping.memory[start:end]
        if start not in mapping.intact:
            if entry.checksum != checksum_of(entry.key, entry.note, data):
                self.discard(name, entry)
                return None
            mapping.intact.add(start)
        return data

    def put(self, blobs: Iterable[Blob]) -> None:
        """Keep those that there is room for. Small ones cost far less together than one by one."""
        for group in self._appender.groups(blobs):
            if self.full:
                return
            with self._faults_as_misses(writing=True):
                listed = self._appender.append(group, self._idle_since())
                self.full |= listed is None
                for entry in listed or ():
                    self._remember(group[entry.key].name, entry)

    def room(self) -> int:
        with self._faults_as_misses():
            return self.limit - self._catalogue.bytes_in_use(self._idle_since())
        return 0

    def confirm(self, entries: Mapping[str, Entry], checked: float) -> None:
        """Note when their sources were last known to match."""
        for name, entry in entries.items():
            self._remember(name, entry._replace(checked=checked))
        with self._faults_as_misses():
            self._catalogue.confirm(list(entries.values()), checked)

    def relabel(self, relabels: Iterable[Relabel]) -> None:
        """Change entries where they lie, which needs no room."""
        changes = []
        for name, old, new_name, note, checked in relabels:
            if (data := self._intact(name, old)) is not None:
                key = key_of(new_name)
                checksum = checksum_of(key, note, data)
                new = old._replace(key=key, checksum=checksum, note=note, checked=checked)
                changes.append((old, new))
                self._entries.pop(name, None)
                self._remember(new_name, new)
        with self._faults_as_misses():
            self._catalogue.relabel(changes)

    def discard(self, name: str, entry: Entry) -> None:
        self._entries.pop(name, None)
        self.full = False
        with self._faults_as_misses():
            self._catalogue.remove(entry)

    def _idle_since(self) -> float:
        return min(self.run_started, time.time() - _IDLE_SECONDS)

    def _remember(self, name: str, entry: Entry) -> None:
        if len(self._entries) < _MOST_REMEMBERED or name in self._entries:
            self._entries[name] = entry

    @contextlib.contextmanager
    def _faults_as_misses(self, writing: bool = False) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self.full |= writing
            if not self._warned:
                self._warned = True
                _logger.warning(
                    "the cache in %s failed (%s); reading the source", self.folder, error
                )


def _reopen_after_fork() -> None:
    """A segment has one writer, so the child must not go on with its parent's."""
    for store in list(_stores):
        store.__setstate__(store.__getstate__())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_after_fork)
