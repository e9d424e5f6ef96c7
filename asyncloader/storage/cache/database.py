"""A connection to SQLite that outlasts damage, the deletion of its file, and forks."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from asyncloader.storage.forks import no_fork

_LOCK_TIMEOUT = 10.0

_open: set["Database"] = set()


class Database:
    """Connects on demand, and then calls `set_up`. Any thread may use it.

    `on_replaced` is called when the file is found to be another than before.
    """

    def __init__(
        self,
        path: Path,
        set_up: Callable[[sqlite3.Connection], None],
        on_replaced: Callable[[], None],
    ) -> None:
        self._path = path
        self._set_up = set_up
        self._on_replaced = on_replaced
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._must_recheck = False

    def recheck(self) -> None:
        """Before the next use, look whether the file is still there. Never blocks."""
        self._must_recheck = True

    @contextlib.contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        with no_fork, self._lock:
            try:
                if self._must_recheck or not self._connection:
                    self._must_recheck = False
                    if self._inode is not None and self._inode != _inode(self._path):
                        self._disconnect()
                        self._on_replaced()
                yield self._connection or self._connect()
            except sqlite3.DatabaseError as error:
                if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    self._disconnect()
                    for suffix in ("", "-wal", "-shm"):
                        Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                raise

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.connected() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def close(self) -> None:
        """Close the connection until its next use, unless a thread is using it now."""
        with no_fork:
            if self._lock.acquire(blocking=False):
                try:
                    self._disconnect()
                finally:
                    self._lock.release()

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(
            self._path, timeout=_LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        try:
            self._inode = _inode(self._path)
            self._set_up_when_free(db)
        except BaseException:
            db.close()
            raise
        self._connection = db
        _open.add(self)
        return db

    def _set_up_when_free(self, db: sqlite3.Connection) -> None:
        """SQLite does not wait for its lock when several processes switch a new file to WAL."""
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while True:
            try:
                return self._set_up(db)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        _open.discard(self)
        if connection:
            connection.close()


def _inode(path: Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _close_all() -> None:
    """SQLite keeps one account of a file's locks for the process, and a child has no such locks.

    With an inherited connection open, even a new one would believe that it held them.
    """
    for database in _open.copy():
        database.close()


no_fork.before_fork.append(_close_all)
