"""Parquet files, of which only the footer and the wanted columns are read."""

import contextlib
import functools
import io
import json
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from asyncloader.index.blocks import Block, Chunks, compact, gather, map_ahead, repeating_columns
from asyncloader.index.members import MemberPath, check_member, member_of
from asyncloader.index.memory import head_of
from asyncloader.index.source import HEAD_ROWS, PARQUET, IndexFile
from asyncloader.index.strings import bytes_of, is_text
from asyncloader.storage import Reader, ReadError
from asyncloader.storage.ranged import RangedFile

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData, ParquetFile

_ROWS_IN_A_CALL = 1 << 16  # a file with images has very small row groups
_BUFFER_BYTES = 1 << 20
_BINARY_TYPES = pa.binary(), pa.large_binary(), pa.binary_view()


class ParquetFormat:
    def __init__(self, file: IndexFile) -> None:
        self.file = file
        self._version = file.version()
        with self.open() as new_reader:
            reader = new_reader()
            self._schema: pa.Schema = reader.schema_arrow
            self.names: list[str] = self._schema.names
            self._leaves: list[list[str]] = reader.reader.column_paths
        self._paths: list[tuple[int, MemberPath]] = [(i, ()) for i in range(len(self.names))]
        """Each column, and then each member of a struct that has been asked for."""

    def __getstate__(self) -> dict[str, Any]:
        """Footers can be large, and a worker seldom needs one."""
        return {name: kept for name, kept in vars(self).items() if name not in ("footer", "head")}

    @functools.cached_property
    def footer(self) -> "FileMetaData":
        import pyarrow.parquet  # it is slow to import

        with self.file.open() as data:
            end = data.seek(0, io.SEEK_END)
            data.seek(max(end - 8, 0))
            tail = data.read(8)
            if len(tail) < 8 or not tail.endswith(PARQUET):
                raise pa.ArrowInvalid("it does not end as Parquet does, so it may be cut short")
            if (size := struct.unpack("<I", tail[:4])[0]) > end - 12:
                raise pa.ArrowInvalid("its footer would be larger than the file")
            data.seek(end - 8 - size)
            footer = pa.BufferReader(PARQUET + data.read(size) + tail)
            with _as_damage():
                return pyarrow.parquet.read_metadata(footer)

    @functools.cached_property
    def head(self) -> list[list[str]]:
        # Other columns, such as embeddings or images, may be huge.
        text = [f.name for f in self._schema if "string" in str(f.type) and not f.type.num_fields]
        with self.open() as new_reader:
            batches = new_reader().iter_batches(HEAD_ROWS, columns=text, use_threads=False)
            first = next(batches, None)
            cells = [first[name] if first and name in text else None for name in self.names]
            return head_of(cells, len(first) if first else 1)

    def member(self, column: int, path: MemberPath) -> int:
        """The number that stands for a member wherever this class takes a column."""
        if not path:
            return column
        if (column, path) not in self._paths:
            check_member(self.file, self.names[column], [self._schema.types[column]], path)
            self._paths.append((column, path))
        return self._paths.index((column, path))

    def read(self, columns: Sequence[int]) -> Chunks:
        if not columns:
            return Chunks(range(1, 1 + sum(self.group_rows())), [])
        wanted = list(map(self._full_path, columns))
        leaves = [n for n, leaf in enumerate(self._leaves) if any(_is_in(leaf, p) for p in wanted)]

        def read_groups(groups: list[int]) -> list[list[pa.Array]]:
            spans = (self._span(group, leaf) for group in groups for leaf in leaves)
            table = new_reader(preload=spans).reader.read_row_groups(
                groups, leaves, use_threads=False
            )
            parts = [
                [member_of(_checked(batch[path[0]]), path[1:]) for path in wanted]
                for batch in table.to_batches()
            ]
            head = head_of(parts[0], min(len(parts[0][0]), HEAD_ROWS)) if parts else []
            repeating = repeating_columns(head)
            return [[compact(c, i in repeating) for i, c in enumerate(part)] for part in parts]

        def blocks() -> Iterator[Block]:
            row = 1
            for parts in map_ahead(read_groups, self._runs_of_groups()):
                for cells in parts:
                    yield Block(range(row, row + len(cells[0])), cells)
                    row += len(cells[0])
            if row - 1 != sum(self.group_rows()):
                raise pa.ArrowInvalid("its columns have other numbers of rows than its footer says")

        with self.open() as new_reader:
            return gather(blocks(), len(columns))

    def group_rows(self) -> list[int]:
        return [self.footer.row_group(n).num_rows for n in range(self.footer.num_row_groups)]

    def file_leaf(self, column: int) -> int | None:
        """Where a column's bytes are, if it is binary or the Hub's `{"bytes", "path"}`."""
        path, kind = list(self._full_path(column)), self._schema.types[self._paths[column][0]]
        for name in path[1:]:
            if not pa.types.is_struct(kind):
                return None
            kind = kind.field(name).type
        if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            path, kind = [*path, "bytes"], kind.field("bytes").type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        is_binary = kind in _BINARY_TYPES or pa.types.is_fixed_size_binary(kind)
        return self._leaves.index(path) if is_binary else None

    def leaf_name(self, leaf: int) -> str:
        return ".".join(self._leaves[leaf])

    def path_leaf(self, column: int) -> int | None:
        path = [*self._full_path(column), "path"]
        return self._leaves.index(path) if path in self._leaves else None

    def class_names(self, column: int) -> list[str] | None:
        """The names of a `ClassLabel`, which Hugging Face's `datasets` writes into the schema."""
        with contextlib.suppress(LookupError, TypeError, ValueError):
            feature = json.loads(self._schema.metadata[b"huggingface"])["info"]["features"]
            for name in self._full_path(column):
                feature = _item_feature(feature[name])
            if feature["_type"] == "ClassLabel":
                return list(map(str, feature["names"]))
        return None

    @contextlib.contextmanager
    def open(
        self, source: Reader | None = None, stopped: "Future[None] | None" = None
    ) -> Iterator[Callable[..., "ParquetFile"]]:
        """Gives a maker of readers, since threads cannot share one. `source` may have a cache."""
        import pyarrow.parquet

        def new_reader(buffer_size: int = _BUFFER_BYTES, preload: Any = ()) -> "ParquetFile":
            view: io.RawIOBase = _FileView(data, size, lock)
            if file.ranged:
                view = RangedFile(source or file.reader, file.uri, file.ranged, stopped)
                view.preload(preload)
            return pyarrow.parquet.ParquetFile(
                view,
                metadata=footer,
                buffer_size=buffer_size,
                pre_buffer=False,
                page_checksum_verification=True,
            )

        file, lock = self.file, threading.Lock()
        self._refuse_change()
        footer = self.footer
        with file.open() as data, _as_damage():
            size = data.seek(0, io.SEEK_END)
            yield new_reader
        self._refuse_change()

    def _full_path(self, column: int) -> MemberPath:
        column, path = self._paths[column]
        return self.names[column], *path

    def _refuse_change(self) -> None:
        if self.file.version() != self._version:
            raise self.file.error(None, "the file has changed since it was read; open it again")

    def _runs_of_groups(self) -> Iterator[list[int]]:
        groups, rows = [], 0
        for number, count in enumerate(self.group_rows()):
            groups.append(number)
            if (rows := rows + count) >= _ROWS_IN_A_CALL:
                yield groups
                groups, rows = [], 0
        if groups:
            yield groups

    def _span(self, group: int, leaf: int) -> range:
        chunk = self.footer.row_group(group).column(leaf)
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        return range(start, start + chunk.total_compressed_size)


def _is_in(leaf: Sequence[str], path: MemberPath) -> bool:
    """Parquet's own names for a list and its items may stand between those of `path`."""
    names = iter(leaf[1:])
    return leaf[0] == path[0] and all(name in names for name in path[1:])


def _item_feature(feature: Any) -> Any:
    """Hugging Face's description of a column, without the lists around it."""
    if isinstance(feature, list):
        return _item_feature(feature[0])
    is_list = "_type" in feature and "feature" in feature
    return _item_feature(feature["feature"]) if is_list else feature


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    """pyarrow raises a bare `OSError`, with no number, for much that it cannot parse."""
    try:
        yield
    except (OSError, UnicodeError) as error:
        if isinstance(error, ReadError) or getattr(error, "errno", None):
            raise
        raise pa.ArrowInvalid(str(error).strip()) from error


class _FileView(io.RawIOBase):
    """A position of its own in a file that other threads read too. pyarrow seeks without a lock."""

    def __init__(self, file: IO[bytes], size: int, lock: threading.Lock) -> None:
        self._file = file
        self._size = size
        self._lock = lock
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        with self._lock:
            self._file.seek(self._position)
            data = self._file.read(size)
        self._position += len(data)
        return data


def _checked(cells: pa.Array) -> pa.Array:
    """The reader takes any bytes for text. ASCII is much quicker to tell than UTF-8."""
    cells.validate(full=not is_text(cells.type) or bytes_of(cells).max(initial=0) > 127)
    return cells
