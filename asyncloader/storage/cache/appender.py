"""Writing blobs to segments, and listing them in the catalogue once they are there."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from asyncloader.storage.cache.catalogue import MOST_AT_ONCE, Catalogue, Entry
from asyncloader.storage.cache.segments import Mappings, Writer, padded

_LARGEST_SEGMENT = 256 << 20
_FEWEST_SEGMENTS = 16
_LARGEST_GROUP = 1 << 20
_FEWEST_GROUPS = 256


class Blob(NamedTuple):
    name: str
    data: bytes | bytearray | memoryview
    """Flat, so that its length is its size."""
    note: Any
    """A JSON value."""
    checked: float = 0.0


class Appender:
    """Thread-safe: threads that write at once each have a segment to themselves."""

    def __init__(self, folder: Path, limit: int, catalogue: Catalogue, mappings: Mappings) -> None:
        self._folder = folder
        self._limit = limit
        self._catalogue = catalogue
        self._mappings = mappings
        self._idle_writers: list[Writer] = []

    def groups(self, blobs: Iterable[Blob]) -> Iterator[dict[bytes, Blob]]:
        """Blobs by key, as many as share a write. A group fits or not as one, so it is small."""
        most = min(_LARGEST_GROUP, self._limit // _FEWEST_GROUPS)
        group: dict[bytes, Blob] = {}
        size = 0
        for blob in blobs:
            if len(blob.data) > self._limit // 2:
                continue
            if group and (size + len(blob.data) > most or len(group) == MOST_AT_ONCE):
                yield group
                group, size = {}, 0
            group[key_of(blob.name)] = blob
            size += len(blob.data)
        if group:
            yield group

    def append(self, group: dict[bytes, Blob], idle_since: float) -> Sequence[Entry] | None:
        """The group's entries, or None if it does not fit. Raises as `Catalogue` does."""
        try:
            return self._append(self._take_writer(), group, idle_since)
        except FileNotFoundError:  # the segment was evicted, or the folder deleted
            return self._append(self._new_writer(), group, idle_since)

    def _append(
        self, writer: Writer, group: dict[bytes, Blob], idle_since: float
    ) -> Sequence[Entry] | None:
        entries, parts, end = [], [], writer.end
        for key, (_, data, note, checked) in group.items():
            checksum = checksum_of(key, note, data)
            entries.append(Entry(key, writer.name, end, len(data), checksum, note, checked))
            parts += [data, bytes(padded(len(data)) - len(data))]
            end += padded(len(data))
        try:
            writer.write(b"".join(parts) if len(group) > 1 else parts[0])
            listed = self._catalogue.add(entries, self._limit, idle_since)
        except (OSError, sqlite3.Error):
            writer.take_back()
            raise
        if any(
            entry.segment == writer.name and entry.start >= writer.end for entry in listed or ()
        ):
            writer.end = end
        else:
            writer.take_back()
        if writer.end < min(_LARGEST_SEGMENT, self._limit // _FEWEST_SEGMENTS) or listed is None:
            self._idle_writers.append(writer)
        return listed

    def _take_writer(self) -> Writer:
        try:
            return self._idle_writers.pop()
        except IndexError:
            return self._new_writer()

    def _new_writer(self) -> Writer:
        self._mappings.drop_deleted()
        self._catalogue.recheck()
        writer = Writer(self._folder)
        self._catalogue.add_segment(writer.name)
        writer.create()
        return writer


def key_of(name: str) -> bytes:
    """Names may hold secrets, so only their digests reach the disk."""
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).digest()


def checksum_of(key: bytes, note: Any, data: bytes | bytearray | memoryview) -> bytes:
    seed = xxhash.xxh3_64_intdigest(key + json.dumps(note).encode())
    return xxhash.xxh3_64_digest(data, seed)
