"""Files that lie inside Parquet, and are read a row group at a time."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from asyncloader.datasets.tables.files import Files
from asyncloader.index import Rows
from asyncloader.index.stored import StoredColumn
from asyncloader.runtime.threads import blocking_pool
from asyncloader.samplers.blocks import Blocks
from asyncloader.storage import Reader


class StoredFiles(Files):
    """An item is a row. Its cell usually comes with the batch, so nothing is left to overlap."""

    def __init__(self, column: StoredColumn, reader: Reader, rows: Rows | None = None) -> None:
        self.column = column
        self.rows = rows
        """The row of each sample, if the table's rows are grouped."""
        column.reader = reader

    def locate(self, rows: Rows) -> list[int]:
        items: list[int] = (rows if self.rows is None else self.rows[rows]).tolist()
        return items

    def must_overlap(self, items: Sequence[int]) -> bool:
        return False

    def read_local(self, item: int) -> bytes:
        return self.column.read(item)

    async def read(self, item: int) -> bytes:
        return await blocking_pool.run(self.column.read, item)

    def describe(self, row: int) -> str:
        return ""

    def identities(self, rows: Rows) -> list[Any]:
        return [self.column.fingerprint(), *(() if self.rows is None else self.locate(rows))]


def blocks_in(files: Iterable[Files]) -> Blocks | None:
    """The row groups that the fields of one table need."""
    if not (stored := [one for one in files if isinstance(one, StoredFiles)]):
        return None
    columns = list(dict.fromkeys(one.column for one in stored))
    sizes = np.sum([column.sizes for column in columns], axis=0)
    return Blocks(columns[0].starts, sizes, [(0, columns)], stored[0].rows)
