"""The table of paths and labels that a dataset keeps in memory."""

import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from asyncloader.index.arrays import from_file_names
from asyncloader.index.cells import Cells, Places, Rows
from asyncloader.index.stored import StoredColumn
from asyncloader.index.table import Table
from asyncloader.storage import join, redact

_FINGERPRINT_ROWS = 1024
_SPECIAL = re.compile(r"[^\w.~/\n-]", re.ASCII)
_STAND_IN = "asyncloader-name"


class Names(Protocol):
    def __len__(self) -> int: ...

    def take(self, rows: Rows) -> list[Any]: ...


@dataclass(frozen=True)
class _NoNames:
    count: int

    def __len__(self) -> int:
        return self.count

    def take(self, rows: Rows) -> list[Any]:
        return [""] * len(rows)


def listed_names(names: Sequence[str]) -> Names:
    """The names in a folder's listing."""
    return Cells([from_file_names(names)], Places([], []))


def checked_rows(indices: Sequence[Any], size: int) -> Rows:
    """Check indices, and count negative ones from the end."""
    rows = np.asarray(indices)
    if rows.ndim != 1 or (rows.dtype.kind not in "iu" and len(rows)):
        raise TypeError(f"an index must be an integer, not {indices[0]!r}")
    if len(rows) and not 0 <= rows.min() <= rows.max() < size:
        outside = rows[(rows < -size) | (rows >= size)]
        if len(outside):
            raise IndexError(f"index {outside[0]} is out of range for {size} samples")
        rows = rows.astype(np.intp) % size
    return rows.astype(np.intp, copy=False)


def spaced_rows(size: int) -> Rows:
    """Those that a fingerprint is made of."""
    return np.linspace(0, size - 1, min(size, _FINGERPRINT_ROWS), dtype=np.intp)


def last_parts(names: Sequence[str]) -> list[str]:
    """Without folders and URL queries, which change when data is moved."""
    return [name.partition("?")[0].rpartition("/")[2] for name in names]


@dataclass(eq=False)
class Index:
    """Rows of a path or URL and its label, held in arrays."""

    paths: Names
    """As the index gives them: relative to `base`, absolute, or URLs."""

    base: str

    labels: NDArray[Any] | None = None
    """A number for each row, or a row of numbers for several label columns, in a compact type."""

    classes: Any = None
    """The names that the labels stand for; for several columns, a dict of such lists."""

    places: Places | None = None
    """Where each row is written, unless the rows are a folder's listing."""

    table: Table | None = None
    """The table that the rows were read from, which has their other columns."""

    local: bool = False
    """Every row is known to name a local file."""

    frame_counts: NDArray[Any] | None = None
    """For rows that name folders of frames, if the index counts them."""

    stored: StoredColumn | None = None
    """The files themselves, if the table holds them. Their paths are then empty."""

    @classmethod
    def of_stored(cls, table: Table, stored: StoredColumn) -> Self:
        return cls(_NoNames(len(stored)), "", places=table.places, table=table, stored=stored)

    def __len__(self) -> int:
        return len(self.paths)

    def rows(self, indices: Sequence[Any]) -> Rows:
        return checked_rows(indices, len(self))

    def uris(self, rows: Rows) -> list[str]:
        """An empty cell gives an empty URI, which cannot be read."""
        names = self.names(rows)
        if self.local or "" not in names:
            return self._joined(names)
        uris = iter(self._joined([name for name in names if name]))
        return [name and next(uris) for name in names]

    def _joined(self, names: list[str]) -> list[str]:
        """Joining costs microseconds a row, so a batch of names of one kind skips it."""
        text = "\n" + "\n".join(names)
        if text.count("\n") == len(names):
            if text.count("\nhttp://") + text.count("\nhttps://") == len(names):
                return names
            if self.local and os.sep == "/" and text.count("\n/") == len(names):
                return names
            plain = self.local or not (_SPECIAL.search(text) or "/." in text or "\n." in text)
            if plain and "\n/" not in text and (os.sep == "/" or ":" not in text):
                before, _, after = join(self.base, _STAND_IN).rpartition(_STAND_IN)
                return [f"{before}{name}{after}" for name in names]
        return [join(self.base, name) for name in names]

    def targets(self, rows: Rows) -> list[Any]:
        """The rows' labels as samples hold them: numbers, arrays for several columns, or None."""
        if self.labels is None:
            return [None] * len(rows)
        labels = self.labels[rows]
        if labels.ndim == 1:
            return labels.tolist()  # type: ignore[no-any-return]
        return list(labels.astype(np.int64) if labels.dtype.kind == "i" else labels)

    def line(self, row: int) -> int | None:
        return self.places.find(row)[1] if self.places else None

    def describe(self, row: int) -> str:
        """Where a row is written and what it names, without secrets."""
        rows = self.rows([row])
        if self.stored:
            return self.stored.places.describe(rows[0])
        uri = redact(self.uris(rows)[0])
        return f"{self.places.describe(rows[0])}: {uri}" if self.places else uri

    def fingerprint(self) -> str:
        rows = spaced_rows(len(self))
        names = [self.stored.fingerprint()] if self.stored else last_parts(self.names(rows))
        labels = np.asarray(self.targets(rows)).tolist()
        return f"{zlib.crc32(ascii((names, labels)).encode()):08x}"

    def names(self, rows: Rows) -> list[str]:
        names = self.paths.take(rows)
        # A folder's listing is held as bytes.
        return list(map(os.fsdecode, names)) if names and type(names[0]) is bytes else names
