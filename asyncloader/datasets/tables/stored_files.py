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

    def __init__(self, column: StoredColumn, reader: Reader) -> None:
        self.column = column
        column.reader = reader

    def locate(self, rows: Rows) -> list[int]:
        items: list[int] = rows.tolist()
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
        return [self.column.fingerprint()]


def blocks_in(files: Iterable[Files]) -> Blocks | None:
    """The row groups that the fields of one table need."""
    columns = list(dict.fromkeys(one.column for one in files if isinstance(one, StoredFiles)))
    if not columns:
        return None
    return Blocks(columns[0].starts, np.sum([c.sizes for c in columns], axis=0), [(0, columns)])
