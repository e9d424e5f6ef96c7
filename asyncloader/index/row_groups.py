"""The cells of a row group once it has been read, and the few that are kept for lone reads."""

import copy
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from asyncloader.index.cells import Places
from asyncloader.index.source import IndexFileError
from asyncloader.runtime.fork import after_fork
from asyncloader.samplers.blocks import FEWEST_MIXED_BLOCKS, MIXED_BYTES

MOST_GROUP_BYTES_IN_MEMORY = 128 << 20


class _OnDisk(NamedTuple):
    start: int
    size: int


class RowGroup:
    """A cell is a file's bytes, a path, None or an error. A large group is in a temporary file."""

    def __init__(self, places: Places, first_row: int, size: int, on_disk: bool) -> None:
        self.cells: list[Any] = []
        self.error: Exception | None = None
        """Why the rows after those in `cells` are missing."""
        self.is_on_disk = on_disk or size > MOST_GROUP_BYTES_IN_MEMORY
        self._places, self._first_row = places, first_row
        self._room = size
        self._distinct: dict[bytes, bytes] = {}
        self._file: Any = None
        self._lock = threading.Lock()

    def extend(self, cells: list[bytes | None]) -> None:
        if self.is_on_disk:
            self.cells += map(self._write, cells)
            return
        self._room -= sum(map(len, filter(None, cells)))
        if self._room < 0:  # the file stores a cell that repeats only once, and so must we
            cells = [cell and self._distinct.setdefault(cell, cell) for cell in cells]
        self.cells += cells

    def cell(self, offset: int, *, forget: bool = False) -> Any:
        if offset >= len(self.cells):
            return self._error_at(offset)
        cell = self.cells[offset]
        if type(cell) is _OnDisk:
            try:
                with self._lock:
                    self._file.seek(cell.start)
                    return self._file.read(cell.size)
            except OSError as error:
                return error
        if forget:
            self.cells[offset] = None
        return cell

    def is_worth_keeping(self) -> bool:
        return self.error is None or isinstance(self.error, IndexFileError)

    def _write(self, cell: bytes | None) -> _OnDisk | None:
        if cell is None:
            return None
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        return _OnDisk(self._file.tell(), self._file.write(cell))

    def _error_at(self, offset: int) -> Exception:
        assert self.error
        if not isinstance(self.error, IndexFileError):
            return copy.copy(self.error)  # each sample's gets notes of its own
        file, line = self._places.find(self._first_row + offset)
        return file.error(line, str(self.error).removeprefix(f"{file.place()}: "))


class _Entry:
    def __init__(self, weight: int) -> None:
        self.weight = weight
        self.lock = threading.Lock()
        self.group: RowGroup | None = None


class RecentGroups:
    """The groups that were last used outside of a loader's plan, by all of a process's columns."""

    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def get(
        self, column: Hashable, number: int, size: int, load: Callable[[], RowGroup]
    ) -> RowGroup:
        with self._lock:
            if (entry := self._entries.get((column, number))) is None:
                weight = min(size, MIXED_BYTES // FEWEST_MIXED_BLOCKS)
                entry = self._entries[column, number] = _Entry(weight)
                self._weight += weight
            self._entries.move_to_end((column, number))
            while self._weight > MIXED_BYTES:
                self._weight -= self._entries.popitem(last=False)[1].weight
        with entry.lock:
            group = entry.group or load()
            entry.group = group if group.is_worth_keeping() else None
            return group

    def forget(self, column: Hashable) -> None:
        """For a finaliser, so it takes no lock, and leaves the emptied entries to grow old."""
        for (owner, _), entry in list(self._entries.items()):
            if owner == column:
                entry.group = None

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[tuple[Hashable, int], _Entry] = OrderedDict()
        self._weight = 0


recent_groups = RecentGroups()
