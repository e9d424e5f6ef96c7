"""Where each entry lies and how full the cache is. SQLite does the locking and the recovery."""

import functools
import json
import sqlite3
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asyncloader.storage.cache.database import Database
from asyncloader.storage.cache.segments import delete_segment, padded, segment_names

MOST_AT_ONCE = 128
"""The entries that `add` takes: older versions of SQLite bind 999 values in a statement."""

_FILE = "catalogue.sqlite"
_ROW_BYTES = 192  # what an entry adds to the catalogue, roughly
_SET_UP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;  -- checksums catch what a power cut tears
PRAGMA wal_autocheckpoint = 256;
CREATE TABLE IF NOT EXISTS segments (name TEXT PRIMARY KEY, size INT, live INT, used REAL);
CREATE TABLE IF NOT EXISTS entries (
    key BLOB PRIMARY KEY, segment TEXT, start INT, size INT, checksum BLOB, note TEXT, checked REAL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_segment ON entries (segment, start);  -- so it grows at its end
"""


class Entry(NamedTuple):
    key: bytes
    segment: str
    start: int
    size: int
    checksum: bytes
    note: Any
    """What the entry's owner wants to know about it: a JSON value."""
    checked: float
    """When its source was last known to match."""


class Catalogue:
    """One process's connection. Any method may raise `sqlite3.Error` or `OSError`."""

    def __init__(
        self, folder: Path, on_replaced: Callable[[], None], before_evicting: Callable[[str], None]
    ) -> None:
        self._folder = folder
        self._before_evicting = before_evicting
        self._database = Database(folder / _FILE, functools.partial(_set_up, folder), on_replaced)
        weakref.finalize(self, self._database.close).atexit = False

    def recheck(self) -> None:
        """Before the next use, look whether the folder was deleted. Never blocks."""
        self._database.recheck()

    def find(self, keys: Sequence[bytes]) -> dict[bytes, Entry]:
        found = {}
        for start in range(0, len(keys), MOST_AT_ONCE):
            with self._database.connected() as db:
                found.update(_find(db, keys[start : start + MOST_AT_ONCE]))
        return found

    def add_segment(self, name: str) -> None:
        with self._database.connected() as db:
            db.execute("INSERT INTO segments VALUES (?, 0, 0, ?)", (name, time.time()))

    def add(self, entries: Sequence[Entry], limit: int, idle_since: float) -> list[Entry] | None:
        """List one segment's next entries, and return them or their equals that were there.

        None if they do not fit.
        """
        segment, size = entries[0].segment, sum(map(_cost, entries))
        with self._database.transaction() as db:
            listed, new = [], []
            found = _find(db, [entry.key for entry in entries])
            for entry in entries:
                old = found.get(entry.key)
                if old and old.checksum == entry.checksum:
                    _confirm(db, [old], entry.checked)
                    listed.append(old._replace(checked=entry.checked))
                    continue
                if old:
                    _remove(db, old)
                new.append(entry)
            if not new:
                return listed
            if not self._make_room(db, limit - size, idle_since, segment):
                return None
            grown = db.execute(
                "UPDATE segments SET size = size + ?, live = live + ?, used = ? WHERE name = ?",
                (size, sum(map(_cost, new)), time.time(), segment),
            )
            if not grown.rowcount:
                raise FileNotFoundError(f"segment {segment} was evicted")
            _insert(db, new)
        return listed + new

    def relabel(self, changes: Sequence[tuple[Entry, Entry]]) -> None:
        """List the bytes of each first entry as the second, unless it has changed meanwhile."""
        for start in range(0, len(changes), MOST_AT_ONCE):
            some = changes[start : start + MOST_AT_ONCE]
            with self._database.transaction() as db:
                found = _find(db, list({entry.key for change in some for entry in change}))
                old_keys, rows = [], {}
                for old, new in some:
                    if new.key not in rows and found.get(old.key, ())[:5] == old[:5]:
                        del found[old.key]
                        if replaced := found.pop(new.key, None):
                            _remove(db, replaced)
                        old_keys.append(old.key)
                        rows[new.key] = new
                if rows:
                    marks = ", ".join("?" * len(old_keys))
                    db.execute(f"DELETE FROM entries WHERE key IN ({marks})", old_keys)
                    _insert(db, list(rows.values()))

    def bytes_in_use(self, idle_since: float) -> int:
        """The size of the segments that `add` would not evict."""
        query = "SELECT total(size) FROM segments WHERE live * 2 >= size AND used >= ?"
        with self._database.connected() as db:
            return int(db.execute(query, (idle_since,)).fetchone()[0])

    def confirm(self, entries: Sequence[Entry], checked: float) -> None:
        for start in range(0, len(entries), MOST_AT_ONCE):
            with self._database.connected() as db:
                _confirm(db, entries[start : start + MOST_AT_ONCE], checked)

    def remove(self, entry: Entry) -> None:
        with self._database.transaction() as db:
            _remove(db, entry)

    def touch(self, segment: str) -> None:
        with self._database.connected() as db:
            db.execute("UPDATE segments SET used = ? WHERE name = ?", (time.time(), segment))

    def _make_room(self, db: sqlite3.Connection, most: int, idle_since: float, spared: str) -> bool:
        """Only what is idle or mostly stale goes. Under shuffling, evicting the least recently
        used entry would remove each one before its next turn."""
        if _total_size(db) <= most:
            return True
        victims = db.execute(
            "SELECT name FROM segments WHERE live * 2 < size OR (used < ? AND name != ?) "
            "ORDER BY live * 2 >= size, used",
            (idle_since, spared),
        ).fetchall()
        for victim in victims:
            self._before_evicting(victim[0])
            if delete_segment(self._folder, victim[0], listed=True):
                db.execute("DELETE FROM entries WHERE segment = ?", victim)
                db.execute("DELETE FROM segments WHERE name = ?", victim)
                if _total_size(db) <= most:
                    return True
        return False


def _total_size(db: sqlite3.Connection) -> float:
    size: float = db.execute("SELECT total(size) FROM segments").fetchone()[0]
    return size


def _set_up(folder: Path, db: sqlite3.Connection) -> None:
    db.executescript(_SET_UP)
    on_disk = segment_names(folder)  # first: a segment is listed before it is made
    listed = {name for (name,) in db.execute("SELECT name FROM segments")}
    for name in set(on_disk) - listed:
        delete_segment(folder, name, listed=False)


def _cost(entry: Entry) -> int:
    return padded(entry.size) + _ROW_BYTES


def _find(db: sqlite3.Connection, keys: Sequence[bytes]) -> dict[bytes, Entry]:
    query = f"SELECT * FROM entries WHERE key IN ({', '.join('?' * len(keys))})"
    found = {}
    for key, segment, start, size, checksum, note, checked in db.execute(query, keys).fetchall():
        try:
            place = str(segment), int(start), int(size)
            found[key] = Entry(key, *place, checksum, json.loads(note), float(checked))
        except (TypeError, ValueError):
            db.execute("DELETE FROM entries WHERE key = ?", (key,))
    return found


def _insert(db: sqlite3.Connection, entries: Sequence[Entry]) -> None:
    # One statement, since `executemany` gives up the GIL and waits for it at every row.
    db.execute(
        "INSERT INTO entries VALUES " + ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * len(entries)),
        [cell for row in entries for cell in (*row[:5], json.dumps(row.note), row.checked)],
    )


def _confirm(db: sqlite3.Connection, entries: Sequence[Entry], checked: float) -> None:
    marks = ", ".join("?" * len(entries))  # a checksum covers its key, so it matches no other's
    db.execute(
        f"UPDATE entries SET checked = ? WHERE key IN ({marks}) AND checksum IN ({marks})",
        [checked, *(entry.key for entry in entries), *(entry.checksum for entry in entries)],
    )


def _remove(db: sqlite3.Connection, entry: Entry) -> None:
    where = entry.key, entry.segment, entry.start
    if db.execute(
        "DELETE FROM entries WHERE key = ? AND segment = ? AND start = ?", where
    ).rowcount:
        db.execute(
            "UPDATE segments SET live = live - ? WHERE name = ?", (_cost(entry), entry.segment)
        )
