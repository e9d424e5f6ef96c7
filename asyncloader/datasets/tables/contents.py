"""What a dataset keeps of its table: each field's files or values, by sample."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncloader.datasets.tables.files import Files, NamedFiles
from asyncloader.datasets.tables.frame_folders import Numbering
from asyncloader.datasets.tables.stored_files import StoredFiles
from asyncloader.fields import Field, Label
from asyncloader.fields.base import Values
from asyncloader.index import Index, Rows, Table
from asyncloader.index.cells import Places
from asyncloader.index.columns import Column
from asyncloader.index.groups import Groups
from asyncloader.index.index import checked_rows, spaced_rows
from asyncloader.index.numbers import as_it_is, to_array
from asyncloader.storage import Reader, redact


class FieldFiles(NamedTuple):
    """A field of files, with what the table says about each."""

    files: Files
    spans: NDArray[np.float64] | None = None
    """For videos, `(samples, 2)` seconds, where NaN is the video's own start or end."""
    numbering: Numbering | None = None


@dataclass(eq=False)
class Contents:
    """It never changes, so a dataset's copies share it. Keys are names or positions."""

    size: int
    fields: Mapping[Any, Field]
    data: Mapping[Any, FieldFiles | Values]
    places: Places | None = None
    """Where each sample's first row is written."""
    table: Table | None = None
    group_by: int | None = None
    files: dict[Any, Files] = field(init=False)

    def __post_init__(self) -> None:
        self.files = {k: v.files for k, v in self.data.items() if isinstance(v, FieldFiles)}

    def describe(self, index: Any) -> str:
        (row,) = checked_rows([index], self.size).tolist()
        place = self.places.describe(row) if self.places else ""
        names = (f"field {k!r} {files.describe(row)}".rstrip() for k, files in self.files.items())
        return ": ".join(filter(None, [place, ", ".join(names)]))

    def fingerprint(self) -> str:
        rows, digest = spaced_rows(self.size), 0
        for data in self.data.values():
            if isinstance(data, FieldFiles):
                spans = () if data.spans is None else data.spans[rows].tolist()
                digest = zlib.crc32(ascii((data.files.identities(rows), spans)).encode(), digest)
                continue
            for value in data.take(rows[::16]):  # one may be as long as an embedding
                is_numbers = isinstance(value, np.ndarray | np.number) and value.dtype != object
                digest = zlib.crc32(value.tobytes() if is_numbers else _text(value), digest)
        return f"{digest:08x}"

    def column(self, name: Column) -> NDArray[Any]:
        if self.table is None:
            raise TypeError("this dataset was not read from a table, so it has no columns")
        wanted = self.table.find(name, "name")
        if self.group_by is None:
            return to_array(self.table.read([wanted])[wanted])
        cells = self.table.read([wanted, self.group_by])
        return to_array(Groups(cells[self.group_by]).shared(as_it_is(cells[wanted])))


class IndexContents(Contents):
    """An index's files under the key 0, and its labels, if it has any, under 1."""

    def __init__(
        self, index: Index, file: Field, reader: Reader, numbering: Numbering | None = None
    ) -> None:
        fields: dict[Any, Field] = {0: file}
        files = StoredFiles(index.stored, reader) if index.stored else NamedFiles(index, reader)
        data: dict[Any, Any] = {0: FieldFiles(files, numbering=numbering)}
        if index.labels is not None:
            fields[1], data[1] = Label(1), _IndexLabels(index)
        super().__init__(len(index), fields, data, index.places, index.table)
        self.index = index

    def describe(self, index: Any) -> str:
        return self.index.describe(index)

    def fingerprint(self) -> str:
        return self.index.fingerprint()


class _IndexLabels(Values):
    def __init__(self, index: Index) -> None:
        self._index = index
        self.classes = index.classes

    def take(self, rows: Rows) -> Sequence[Any]:
        return self._index.targets(rows)


def _text(value: Any) -> bytes:
    """A URL's query changes when it is signed again."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return ascii(redact(value) if isinstance(value, str) else value).encode()
