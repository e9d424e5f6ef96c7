"""Rows that belong together, since they agree in one column."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.index.arrays import to_numpy
from asyncloader.index.cells import Cells, Rows, decoded
from asyncloader.index.stored import StoredColumn
from asyncloader.index.strings import is_empty


class Groups:
    """The groups are numbered in the order of their first rows."""

    def __init__(self, keys: Cells) -> None:
        keys = keys.text()
        keys.refuse(is_empty, "{cell} is empty, so the row belongs to no sample")
        self._name = keys.name or keys.column
        self.of_rows = _numbered(keys)
        self.firsts: Rows = np.unique(self.of_rows, return_index=True)[1]

    def __len__(self) -> int:
        return len(self.firsts)

    def shared(self, cells: Cells) -> Cells:
        """One cell for each group. Raises if the rows of a group differ."""
        columns = [cells]
        if pa.types.is_struct(cells.type):
            members = zip(*(chunk.flatten() for chunk in cells.chunks), strict=True)
            columns = [replace(cells, chunks=list(chunks)) for chunks in members]
        for column in columns:
            numbers = _numbered(column.text() if pa.types.is_nested(column.type) else column)
            cells.refuse_rows(
                numbers != numbers[self.firsts][self.of_rows], self._differs("{cell}")
            )
        return cells.select(self.firsts)

    def check_shared(self, files: StoredColumn) -> None:
        """Raises if the rows of a group hold different files. A lone row's is not read."""
        rows = np.flatnonzero(np.bincount(self.of_rows)[self.of_rows] > 1)
        digests = files.digests(rows)
        differ = digests != digests[rows.searchsorted(self.firsts[self.of_rows[rows]])]
        if differ.any():
            raise files.places.error(int(rows[differ.argmax()]), self._differs("the file"))

    def _differs(self, what: str) -> str:
        return (
            f"{what} differs from that of an earlier row with the same {self._name!r}, "
            "but a sample has only one"
        )


def _numbered(cells: Cells) -> NDArray[np.int32]:
    """The same number for equal cells, counted up as new ones appear."""
    coded = pc.dictionary_encode(pa.chunked_array(map(decoded, cells.chunks)), "encode")
    return np.concatenate([to_numpy(chunk.indices) for chunk in coded.chunks])
