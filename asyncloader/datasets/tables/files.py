"""Where the files of one field are, and how to read them."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncloader.index import Cells, Index, Rows, Table
from asyncloader.index.arrays import to_numpy
from asyncloader.index.index import last_parts
from asyncloader.index.paths import index_of
from asyncloader.index.templates import Template
from asyncloader.runtime.loop import run_blocking
from asyncloader.runtime.steps import within_concurrency
from asyncloader.storage import Reader, is_remote, redact
from asyncloader.storage.archives.archive import is_tar
from asyncloader.storage.archives.paths import splits
from asyncloader.storage.uris import root_of

_ROWS_FOR_SHARES = 1024


class Files(ABC):
    """A file for each sample. `locate` gives items, and the methods for reading take one."""

    @abstractmethod
    def locate(self, rows: Rows) -> Sequence[Any]:
        """What to read for a batch's rows, cheaply and without I/O."""

    @abstractmethod
    def must_overlap(self, items: Sequence[Any]) -> bool:
        """Whether a batch is to go through `read` rather than `read_local`."""

    @abstractmethod
    def read_local(self, item: Any) -> bytes:
        """On the thread that goes on to decode the file."""

    def read_many(self, items: list[Any]) -> list[bytes | None]:
        """Several small files at once. None leaves one to `read_local`."""
        return [None] * len(items)

    @abstractmethod
    def read(self, item: Any) -> Awaitable[bytes]:
        """On the background loop. It is also used if only another field must overlap."""

    def open_archive(self) -> None:  # noqa: B027
        """Do now what each worker would otherwise do for itself. It blocks."""

    @abstractmethod
    def describe(self, row: int) -> str:
        """The file's name for errors, without secrets. May be empty."""

    @abstractmethod
    def identities(self, rows: Rows) -> list[Any]:
        """For the fingerprint: what tells these files from others, but not from moved copies."""

    @functools.cached_property
    def host_shares(self) -> Mapping[str, float]:
        """The share of the files that each remote host holds, judged by some rows."""
        return {}


class NamedFiles(Files):
    """Cells that are paths or URIs. An item is a URI."""

    def __init__(self, index: Index, reader: Reader) -> None:
        self.index = index
        self.reader = reader

    def locate(self, rows: Rows) -> list[str]:
        return self.index.uris(rows)

    def must_overlap(self, items: Sequence[str]) -> bool:
        return self.reader.must_await(() if self.index.local else items)

    def read_local(self, item: str) -> bytes:
        return self.reader.read_local(item)

    def read_many(self, items: list[str]) -> list[bytes | None]:
        return self.reader.read_many_local(items)

    def read(self, item: str) -> Awaitable[bytes]:
        return within_concurrency(self.reader.read, item)

    def open_archive(self) -> None:
        """Only a remote tar takes long. With `immutable`, no read may be needed at all."""
        if self.index.local or not len(self.index) or getattr(self.reader, "immutable", False):
            return
        (uri,) = self.locate(np.array([0]))
        if is_remote(uri) and any(is_tar(archive) for archive, _ in splits(uri)):
            with contextlib.suppress(OSError):  # the row will raise it, or be skipped
                run_blocking(self.reader.stat(uri))

    def describe(self, row: int) -> str:
        return redact(self.index.uris(np.array([row]))[0])

    def identities(self, rows: Rows) -> list[Any]:
        return last_parts(self.index.names(rows))

    @functools.cached_property
    def host_shares(self) -> Mapping[str, float]:
        if self.index.local or not len(self.index):
            return {}
        rows = np.arange(min(len(self.index), _ROWS_FOR_SHARES))
        if len(rows) < len(self.index):  # evenly spaced rows could all fall on one host's turn
            rows = np.random.default_rng(0).integers(len(self.index), size=len(rows))
        counts = Counter(map(root_of, self.index.uris(rows)))
        return {root: count / len(rows) for root, count in counts.items() if root}


class HeldFiles(Files):
    """Cells that are files' bytes. An item is a row, or a URI if the row has only a path.

    `others` names the files of the rows `lacking`, in their order.
    """

    def __init__(self, contents: Cells, lacking: Rows, others: NamedFiles | None) -> None:
        self._contents = contents
        self._lacking = lacking
        self._others = others

    def locate(self, rows: Rows) -> list[Any]:
        items: list[Any] = rows.tolist()
        if self._others:
            places = self._lacking.searchsorted(rows).clip(max=len(self._lacking) - 1)
            slots = np.flatnonzero(self._lacking[places] == rows)
            for slot, uri in zip(slots, self._others.locate(places[slots]), strict=True):
                items[slot] = uri
        return items

    def must_overlap(self, items: Sequence[Any]) -> bool:
        uris = [item for item in items if type(item) is str]
        return bool(self._others and uris and self._others.must_overlap(uris))

    def read_local(self, item: Any) -> bytes:
        if self._others and type(item) is str:
            return self._others.read_local(item)
        content: bytes | None = self._contents.at(item).as_py()
        if content is None:
            raise self._contents.error(item, "{cell} is empty")
        return content

    async def read(self, item: Any) -> bytes:
        if self._others and type(item) is str:
            return await self._others.read(item)
        return self.read_local(item)

    def describe(self, row: int) -> str:
        (item,) = self.locate(np.array([row]))
        return redact(item) if type(item) is str else ""

    def identities(self, rows: Rows) -> list[Any]:
        return [
            last_parts([item]) if type(item) is str else _size_of(self._contents.at(item))
            for item in self.locate(rows)
        ]


def files_in(table: Table, template: Template, cells: Mapping[int, Cells], reader: Reader) -> Files:
    """The files that a column or a template names, or that a column holds."""

    def named(paths: Mapping[int, Cells]) -> NamedFiles:
        return NamedFiles(index_of(table, template, paths), reader)

    column = cells[template.columns[0]]
    if template.is_one_column and _is_binary(column.type):
        return HeldFiles(column, np.empty(0, np.intp), None)
    if not (template.is_one_column and _is_from_the_hub(column.type)):
        return named(cells)
    contents, paths = _member(column, "bytes"), _member(column, "path")
    lacking = np.flatnonzero(np.concatenate([to_numpy(c.is_null()) for c in contents.chunks]))
    if len(lacking) == len(column):
        return named({column.column: paths})
    others = named({column.column: paths.select(lacking)}) if len(lacking) else None
    return HeldFiles(contents, lacking, others)


def _is_binary(kind: pa.DataType) -> bool:
    return "binary" in str(kind) and not kind.num_fields


def _is_from_the_hub(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {"bytes", "path"} <= {member.name for member in kind}


def _member(cells: Cells, name: str) -> Cells:
    return replace(cells, chunks=[pc.struct_field(chunk, name) for chunk in cells.chunks])


def _size_of(content: pa.Scalar) -> int:
    return len(content.as_buffer()) if content.is_valid else 0
