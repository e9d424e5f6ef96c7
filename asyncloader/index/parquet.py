"""Parquet files, read a row group at a time."""

import contextlib
import io
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.parquet

from asyncloader.index.blocks import Block, Chunks, compact, gather, map_ahead, repeating_columns
from asyncloader.index.memory import head_of
from asyncloader.index.source import HEAD_ROWS, IndexFile
from asyncloader.index.strings import bytes_of, is_text


class ParquetFormat:
    def __init__(self, file: IndexFile) -> None:
        self.file = file
        self._metadata = None
        with self._open() as new_reader:
            reader = new_reader()
            self._metadata, schema = reader.metadata, reader.schema_arrow
            self.names: list[str] = schema.names
            # Other columns, such as embeddings or images, may be huge.
            text = [f.name for f in schema if "string" in str(f.type) and not f.type.num_fields]
            first = next(reader.iter_batches(HEAD_ROWS, columns=text, use_threads=False), None)
            cells = [first[name] if first and name in text else None for name in self.names]
            self.head = head_of(cells, len(first) if first else 1)

    def read(self, columns: Sequence[int]) -> Chunks:
        names, repeating = [self.names[i] for i in columns], repeating_columns(self.head)

        def read_group(number: int) -> list[list[pa.Array]]:
            group = new_reader().read_row_group(number, names, use_threads=False)
            return [
                [compact(_checked(batch[self.names[i]]), i in repeating) for i in columns]
                for batch in group.to_batches()
            ]

        def blocks() -> Iterator[Block]:
            row = 1
            for group in map_ahead(read_group, range(new_reader().num_row_groups)):
                for cells in group:
                    yield Block(range(row, row + len(cells[0])), cells)
                    row += len(cells[0])

        with self._open() as new_reader:
            return gather(blocks(), len(columns))

    @contextlib.contextmanager
    def _open(self) -> Iterator[Callable[[], pyarrow.parquet.ParquetFile]]:
        """Gives a maker of readers, since threads cannot share one."""
        with self.file.open() as data:
            lock = threading.Lock()
            try:
                size = data.seek(0, io.SEEK_END)
                yield lambda: pyarrow.parquet.ParquetFile(
                    _FileView(data, size, lock),
                    metadata=self._metadata,
                    buffer_size=1 << 20,
                    pre_buffer=False,
                )
            except (OSError, UnicodeError) as error:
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
