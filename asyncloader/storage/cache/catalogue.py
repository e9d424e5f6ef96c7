"""Where each entry lies and how full the cache is. SQLite does the locking and the recovery."""

import contextlib
import json
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asyncloader.storage.cache.segments import delete_segment, padded, segment_names

MOST_AT_ONCE = 128
"""The entries that `add` takes: older versions of SQLite bind 999 values in a statement."""

_FILE = "catalogue.sqlite"
_ROW_BYTES = 192  # what an entry adds to the catalogue, roughly
_LOCK_TIMEOUT = 10.0
_SET_UP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;  -- checksums catch what a power cut tears
PRAGMA wal_autocheckpoint = 256;
CREATE TABLE IF NOT EXISTS segments (name TEXT PRIMARY KEY, size INT, live INT, used REAL);
CREATE TABLE IF NOT EXISTS entries (
    key BLOB PRIMARY KEY, segment TEXT, start INT, size INT, checksum BLOB, note TEXT, checked REAL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_segment ON entries (segment);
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

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def find(self, keys: Sequence[bytes]) -> dict[bytes, Entry]:
        found = {}
        for start in range(0, len(keys), MOST_AT_ONCE):
            with self._connected() as db:
                found.update(_find(db, keys[start : start + MOST_AT_ONCE]))
        return found

    def add_segment(self, name: str) -> None:
        with self._connected() as db:
            db.execute("INSERT INTO segments VALUES (?, 0, 0, ?)", (name, time.time()))

    def add(self, entries: Sequence[Entry], limit: int, idle_since: float) -> list[Entry] | None:
        """List one segment's next entries, and return them or their equals that were there.

        None if they do not fit.
        """
        segment, size = entries[0].segment, sum(map(_cost, entries))
        with self._transaction() as db:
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
            # One statement, since `executemany` gives up the GIL and waits for it at every row.
            db.execute(
                "INSERT INTO entries VALUES " + ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * len(new)),
                [cell for row in new for cell in (*row[:5], json.dumps(row.note), row.checked)],
            )
        return listed + new

    def bytes_in_use(self, idle_since: float) -> int:
        """The size of the segments that `add` would not evict."""
        query = "SELECT total(size) FROM segments WHERE live * 2 >= size AND used >= ?"
        with self._connected() as db:
            return int(db.execute(query, (idle_since,)).fetchone()[0])

    def confirm(self, entries: Sequence[Entry], checked: float) -> None:
        for start in range(0, len(entries), MOST_AT_ONCE):
            with self._connected() as db:
                _confirm(db, entries[start : start + MOST_AT_ONCE], checked)

    def remove(self, entry: Entry) -> None:
        with self._transaction() as db:
            _remove(db, entry)

    def touch(self, segment: str) -> None:
        with self._connected() as db:
            db.execute("UPDATE segments SET used = ? WHERE name = ?", (time.time(), segment))

    def _make_room(self, db: sqlite3.Connection, most: int, idle_since: float, spared: str) -> bool:
        """Only what is idle or mostly stale goes. Under shuffling, evicting the least recently
        used entry would remove each one before its next turn."""
        while db.execute("SELECT total(size) FROM segments").fetchone()[0] > most:
            victim = db.execute(
                "SELECT name FROM segments WHERE live * 2 < size OR (used < ? AND name != ?) "
                "ORDER BY live * 2 >= size, used",
                (idle_since, spared),
            ).fetchone()
            if victim is None:
                return False
            delete_segment(self._folder, victim[0], listed=True)
            db.execute("DELETE FROM entries WHERE segment = ?", victim)
            db.execute("DELETE FROM segments WHERE name = ?", victim)
        return True

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._connect()
                yield self._connection
            except sqlite3.DatabaseError as error:
                if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    self._start_afresh()
                raise

    def _connect(self) -> sqlite3.Connection:
        self._folder.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(
            self._folder / _FILE,
            timeout=_LOCK_TIMEOUT,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            _set_up(db)
            on_disk = segment_names(self._folder)  # first: a segment is listed before it is made
            listed = {name for (name,) in db.execute("SELECT name FROM segments")}
        except BaseException:
            db.close()
            raise
        for name in set(on_disk) - listed:
            delete_segment(self._folder, name, listed=False)
        weakref.finalize(self, db.close).atexit = False
        return db

    def _start_afresh(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        for suffix in ("", "-wal", "-shm"):
            (self._folder / f"{_FILE}{suffix}").unlink(missing_ok=True)


def _set_up(db: sqlite3.Connection) -> None:
    """SQLite does not wait for its lock when several processes switch a new file to WAL."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:
        try:
            db.executescript(_SET_UP)
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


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
