"""A Parquet column whose cells are whole files, such as images. They stay where they lie."""

import copy
import functools
import secrets
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from asyncloader.index.blocks import map_ahead
from asyncloader.index.cells import Cells, Places, Rows
from asyncloader.index.parquet import ParquetFormat
from asyncloader.index.row_groups import RowGroup, recent_groups
from asyncloader.runtime.indices import checksum
from asyncloader.runtime.loop import run_blocking
from asyncloader.runtime.sample import current_counters, current_sample

_BUFFER_BYTES = 16 << 20
_BYTES_IN_A_BATCH = 1 << 20
_LONGEST_PATH = 4096


class StoredColumn:
    """Its blocks are the row groups of all the files, each of which is given with its column."""

    def __init__(
        self, files: Sequence[tuple[ParquetFormat, int]], places: Places, base: str
    ) -> None:
        self.key = secrets.token_hex(8)
        self.places = places
        self.reader = files[0][0].file.reader
        """The table's at first. A dataset sets its own, which may have a cache."""
        self.is_remote = any(format.file.ranged for format, _ in files)
        self._is_plain_binary = files[0][0].path_leaf(files[0][1]) is None
        self.has_bytes = False
        """False if the footers say that each cell has only a path."""
        self._files, self._base = files, base
        self._is_watched = False
        groups = []
        for number, (format, column) in enumerate(files):
            leaf, has_paths = format.file_leaf(column), format.path_leaf(column) is not None
            for group, rows in enumerate(format.group_rows()):
                chunk = format.footer.row_group(group).column(leaf)
                groups += [(number, group, rows, chunk.total_uncompressed_size)] * bool(rows)
                if not self.has_bytes:
                    known = has_paths and chunk.is_stats_set and chunk.statistics.has_null_count
                    self.has_bytes = not (known and chunk.statistics.null_count == rows)
        self._file_of, self._group_of, counts, self.sizes = np.array(groups, np.int64).T.copy()
        self.starts = np.concatenate([[0], counts.cumsum()])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_is_watched": False}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def fingerprint(self) -> str:
        return checksum(np.concatenate([self.starts, self.sizes]))

    def seems_to_be_text(self) -> bool:
        """Some programs write strings, such as paths, as plain binary."""
        if not self._is_plain_binary or self.sizes[0] > _LONGEST_PATH * self.starts[1]:
            return False
        first = self._read_alone(0)
        return type(first) is bytes and first.decode(errors="surrogateescape").isprintable()

    def read(self, row: int) -> bytes:
        """A row's file. This blocks, unless the loader has read it for the current batch."""
        batch = current_sample.get().batch
        cell = batch.cells.get((self.key, row)) if batch and batch.cells else None
        if cell is None:
            cell = self._read_alone(row)
        if type(cell) is bytes:
            current_counters().bytes_read += len(cell)
            return cell
        if isinstance(cell, Exception):
            raise copy.copy(cell)
        return self._read_path(row, cell)

    def digests(self, rows: Rows) -> NDArray[np.uint64]:
        """Of the cells of ascending rows. It blocks, and holds only a few row groups at a time."""

        def of_block(block: int) -> NDArray[np.uint64]:
            group, bounds = self.load(block, on_disk=False, stopped=None), self.starts[block:][:2]
            offsets = rows[slice(*rows.searchsorted(bounds))] - bounds[0]
            return np.fromiter(map(_digest, map(group.cell, offsets.tolist())), np.uint64)

        blocks = np.unique(self.starts.searchsorted(rows, "right") - 1).tolist()
        return np.concatenate([np.empty(0, np.uint64), *map_ahead(of_block, blocks)])

    def load(self, block: int, *, on_disk: bool, stopped: "Future[None] | None") -> RowGroup:
        (format, column), (start, stop) = self._files[self._file_of[block]], self.starts[block:][:2]
        group = RowGroup(self.places, int(start), int(self.sizes[block]), on_disk)
        read = functools.partial(self._read_leaf, format, block, stopped)
        try:
            for cells in read(format.file_leaf(column)):
                group.extend(cells)
            if len(group.cells) != stop - start:
                group.cells = []
                raise format.file.error(None, "the file is damaged (its row group lacks rows)")
            if None in group.cells and (leaf := format.path_leaf(column)) is not None:
                paths = [path for part in read(leaf) for path in part]
                pairs = zip(group.cells, paths, strict=True)
                group.cells = [path if cell is None else cell for cell, path in pairs]
        except Exception as error:
            # Damage is noticed late, if at all, so the rows before it cannot be trusted either.
            group.cells, group.error = [], error.with_traceback(None)
        group.cells = ["" if cell is None else cell for cell in group.cells]
        return group

    def _read_leaf(
        self, format: ParquetFormat, block: int, stopped: "Future[None] | None", leaf: Any
    ) -> Iterator[list[Any]]:
        rows, size = self.starts[block + 1] - self.starts[block], max(self.sizes[block], 1)
        at_once = int(np.clip(rows * _BYTES_IN_A_BATCH // size, 1, 256))
        groups, names = [int(self._group_of[block])], [format.leaf_name(leaf)]
        with format.open(self.reader, stopped) as new_reader:
            reader = new_reader(buffer_size=0 if size <= _BUFFER_BYTES else _BUFFER_BYTES)
            for batch in reader.iter_batches(at_once, groups, names, use_threads=False):
                if stopped and stopped.done():
                    raise CancelledError
                cells = batch.column(0)
                while pa.types.is_struct(cells.type):
                    (cells,) = cells.flatten()
                yield cells.to_pylist()

    def _read_alone(self, row: int) -> Any:
        if not self._is_watched:
            self._is_watched = True
            weakref.finalize(self, recent_groups.forget, self.key)
        block = int(self.starts.searchsorted(row, "right")) - 1
        load = functools.partial(self.load, block, on_disk=False, stopped=None)
        group = recent_groups.get(self.key, block, int(self.sizes[block]), load)
        return group.cell(row - int(self.starts[block]))

    def _read_path(self, row: int, path: str) -> bytes:
        """For a cell that names a file instead of holding it, under the rules for any path."""
        from asyncloader.index.paths import index_of_column

        origin, line = self.places.find(row)
        if not path:
            raise origin.error(line, "the cell is empty")
        cells = Cells([pa.array([path])], Places([origin], [range(line, line + 1)]))
        (uri,) = index_of_column(cells, self._base).uris(np.zeros(1, np.intp))
        return run_blocking(self.reader.read(uri))


def _digest(cell: bytes | str | Exception) -> int:
    if isinstance(cell, Exception):
        raise cell
    return xxhash.xxh3_64_intdigest(cell.encode() if isinstance(cell, str) else cell)
