"""Named blobs in a folder, read through memory maps. A fault in it is only ever a miss."""

import contextlib
import hashlib
import json
import logging
import math
import numbers
import os
import shutil
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from asyncloader.storage.cache.catalogue import MOST_AT_ONCE, Catalogue, Entry
from asyncloader.storage.cache.segments import Mapping, Writer, padded, segment_names

FORMAT = "asyncloader-cache-v1"

_LARGEST_DEFAULT = 64 << 30
_LARGEST_SEGMENT = 256 << 20
_FEWEST_SEGMENTS = 16
_LARGEST_GROUP = 1 << 20
_FEWEST_GROUPS = 256
_MOST_REMEMBERED = 100_000
_IDLE_SECONDS = 600

_logger = logging.getLogger("asyncloader")
_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()
_inherited: list[Catalogue] = []


class _Blob(NamedTuple):
    name: str
    data: bytes | memoryview
    note: Any
    checked: float


class Store:
    """Thread-safe and picklable. Only `remembered` and `start_epoch` never block."""

    def __init__(self, folder: str | os.PathLike[str], limit: float | None = None) -> None:
        if limit is not None and not (isinstance(limit, numbers.Real) and 1 <= limit < math.inf):
            raise ValueError(f"cache_size must be a positive number of bytes, not {limit!r}")
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"cache must be the path of a folder, not {folder!r}")
        if "://" in os.fspath(folder):
            raise ValueError("cache must be a local folder, not a URL")
        path = Path(folder).expanduser().absolute() / FORMAT
        path.mkdir(parents=True, exist_ok=True)
        self.__setstate__((path, int(limit or _default_limit(path)), time.time()))

    def __getstate__(self) -> tuple[Path, int, float]:
        return self.folder, self.limit, self.run_started

    def __setstate__(self, state: tuple[Path, int, float]) -> None:
        self.folder, self.limit, self.run_started = state
        self.full = False
        self.promised: dict[object, int] = {}
        """The sizes of the files that are being put piece by piece."""
        self._epoch = 0
        self._warned = False
        self._catalogue = Catalogue(self.folder)
        self._entries: dict[str, Entry] = {}
        self._mappings: dict[str, Mapping] = {}
        self._touched: dict[str, float] = {}
        self._idle_writers: list[Writer] = []
        self._group: dict[str, _Blob] = {}
        self._group_bytes = 0
        self._group_lock = threading.Lock()
        _stores.add(self)

    def start_epoch(self) -> None:
        """Look again at what may have changed: the room that is left, and the mapped files."""
        self._epoch += 1
        self.full = False

    def remembered(self, name: str) -> Entry | None:
        return self._entries.get(name)

    def find(self, name: str) -> Entry | None:
        return self._entries.get(name) or self.find_all([name])[name]

    def find_all(self, names: Sequence[str]) -> dict[str, Entry | None]:
        found = {name: self._entries.get(name) for name in names}
        unknown = {_key(name): name for name, entry in found.items() if entry is None}
        keys = list(unknown)
        with self._surviving():
            for start in range(0, len(keys), MOST_AT_ONCE):
                for key, entry in self._catalogue.find(keys[start : start + MOST_AT_ONCE]).items():
                    found[unknown[key]] = entry
                    self._remember(unknown[key], entry)
        return found

    def view(self, name: str, entry: Entry) -> memoryview | None:
        """The entry's bytes, read-only and not copied. A damaged entry is discarded."""
        mapping = self._mappings.get(entry.segment)
        if mapping and mapping.epoch == self._epoch and entry.start in mapping.intact:
            return mapping.memory[entry.start : entry.start + entry.size]
        with contextlib.suppress(OSError):
            mapping = self._map(entry)
            data = mapping.memory[entry.start : entry.start + entry.size]
            if entry.start in mapping.intact or entry.checksum == _sum(entry.key, entry.note, data):
                mapping.intact.add(entry.start)
                self._touch(entry.segment)
                return data
        self.discard(name, entry)
        return None

    def put(self, name: str, data: Any, note: Any, checked: float = 0.0) -> None:
        """Keep a contiguous buffer and a JSON value, if there is room."""
        data = memoryview(data).cast("B") if len(data) else memoryview(b"")
        if len(data) <= self.limit // 2:
            self._write([_Blob(name, data, note, checked)])

    def put_soon(self, name: str, data: Any, note: Any) -> None:
        """Like `put`, but a small blob waits for `flush`, or for enough others to share a write."""
        size, most = memoryview(data).nbytes, min(_LARGEST_GROUP, self.limit // _FEWEST_GROUPS)
        if size > most // 8:
            self.put(name, data, note)
            return
        blob = _Blob(name, bytes(memoryview(data)), note, 0.0)
        with self._group_lock:
            self._group[name] = blob
            self._group_bytes += size
            if self._group_bytes < most and len(self._group) < MOST_AT_ONCE:
                return
            blobs = self._take_group()
        self._write(blobs)

    def flush(self) -> None:
        with self._group_lock:
            blobs = self._take_group()
        self._write(blobs)

    def room(self) -> int:
        with self._surviving():
            return self.limit - self._catalogue.bytes_in_use(self._idle_since())
        return 0

    def confirm(self, name: str, entry: Entry, checked: float) -> None:
        self._remember(name, entry._replace(checked=checked))
        with self._surviving():
            self._catalogue.confirm(entry, checked)

    def discard(self, name: str, entry: Entry) -> None:
        self._entries.pop(name, None)
        self.full = False
        with self._surviving():
            self._catalogue.remove(entry)

    def _idle_since(self) -> float:
        return min(self.run_started, time.time() - _IDLE_SECONDS)

    def _take_group(self) -> list[_Blob]:
        blobs, self._group, self._group_bytes = list(self._group.values()), {}, 0
        return blobs

    def _write(self, blobs: Sequence[_Blob]) -> None:
        if self.full or not blobs:
            return
        names = {_key(blob.name): blob.name for blob in blobs}
        with self._surviving(writing=True):
            try:
                listed = self._append(self._take_writer(), list(names), blobs)
            except FileNotFoundError:  # another process evicted the segment
                listed = self._append(self._new_writer(), list(names), blobs)
            self.full |= listed is None
            for entry in listed or ():
                self._remember(names[entry.key], entry)

    def _append(
        self, writer: Writer, keys: Sequence[bytes], blobs: Sequence[_Blob]
    ) -> list[Entry] | None:
        entries, parts, end = [], [], writer.end
        for key, (_, data, note, checked) in zip(keys, blobs, strict=True):
            checksum = _sum(key, note, data)
            entries.append(Entry(key, writer.name, end, len(data), checksum, note, checked))
            parts += [data, bytes(padded(len(data)) - len(data))]
            end += padded(len(data))
        try:
            writer.write(b"".join(parts) if len(blobs) > 1 else parts[0])
            listed = self._catalogue.add(entries, self.limit, self._idle_since())
        except (OSError, sqlite3.Error):
            writer.take_back()
            raise
        if any(
            entry.segment == writer.name and entry.start >= writer.end for entry in listed or ()
        ):
            writer.end = end
        else:
            writer.take_back()
        if writer.end < min(_LARGEST_SEGMENT, self.limit // _FEWEST_SEGMENTS) or listed is None:
            self._idle_writers.append(writer)
        return listed

    def _take_writer(self) -> Writer:
        try:
            return self._idle_writers.pop()
        except IndexError:
            return self._new_writer()

    def _new_writer(self) -> Writer:
        for name, mapping in self._mappings.copy().items():
            if not mapping.path.exists():  # an evicted file keeps its room while it is mapped
                self._mappings.pop(name, None)
        writer = Writer(self.folder)
        self._catalogue.add_segment(writer.name)
        writer.create()
        return writer

    def _map(self, entry: Entry) -> Mapping:
        mapping = self._mappings.pop(entry.segment, None)
        covers = mapping and entry.start + entry.size <= len(mapping.memory)
        if not (mapping and covers and (mapping.epoch == self._epoch or mapping.is_current())):
            mapping = Mapping(self.folder / os.path.basename(entry.segment), self._epoch)
        mapping.epoch = self._epoch
        self._mappings[entry.segment] = mapping
        return mapping

    def _touch(self, segment: str) -> None:
        if time.time() - self._touched.get(segment, 0) > _IDLE_SECONDS / 10:
            self._touched[segment] = time.time()
            with self._surviving():
                self._catalogue.touch(segment)

    def _remember(self, name: str, entry: Entry) -> None:
        if len(self._entries) < _MOST_REMEMBERED or name in self._entries:
            self._entries[name] = entry

    @contextlib.contextmanager
    def _surviving(self, writing: bool = False) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self.full |= writing
            if not self._warned:
                self._warned = True
                _logger.warning(
                    "the cache in %s failed (%s); reading the source", self.folder, error
                )


def is_cache(folder: str) -> bool:
    """Whether a folder holds a cache and nothing else."""
    holds_one = os.path.isdir(os.path.join(folder, FORMAT))
    return os.path.basename(folder) == FORMAT or (holds_one and len(os.listdir(folder)) == 1)


def _key(name: str) -> bytes:
    """Names may hold secrets, so only their digests reach the disk."""
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).digest()


def _sum(key: bytes, note: Any, data: bytes | memoryview) -> bytes:
    seed = xxhash.xxh3_64_intdigest(key + json.dumps(note).encode())
    return xxhash.xxh3_64_digest(data, seed)


def _default_limit(folder: Path) -> int:
    held = 0
    for name in segment_names(folder):
        with contextlib.suppress(FileNotFoundError):
            held += (folder / name).stat().st_size
    return min(_LARGEST_DEFAULT, (shutil.disk_usage(folder).free + held) // 2)


def _reopen_after_fork() -> None:
    for store in list(_stores):
        _inherited.append(store._catalogue)  # SQLite must not be used, or closed, across a fork
        store.__setstate__(store.__getstate__())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_after_fork)
