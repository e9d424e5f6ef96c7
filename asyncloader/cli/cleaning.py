"""Writing an index of the good rows, and making sure that it reads back as exactly those."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from asyncloader.cli.source import Source, in_pieces
from asyncloader.index import Cells, Index, IndexFileError, Rows, read_index
from asyncloader.index.writing import copy_rows, write_csv
from asyncloader.storage import is_remote, join, redact
from asyncloader.storage.replacing import replacing

_TEXT = [".csv", ".tsv", ".txt"]
_OTHER_FORMATS = [".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".gz"]
_NOT_IN_A_CELL = re.compile(r"[\x00-\x1f\\\ud800-\udfff]")


class Cleaned(NamedTuple):
    file: str
    rows: int
    needs: dict[str, Any]
    """Arguments to open it with, besides the original's."""


def suffixes(source: Source) -> list[str]:
    """The copy has the original's format, so its name must not claim another."""
    table = source.dataset.index.table
    if table and len(table.files) > 1:
        raise ValueError(f"{source.name} is {len(table.files)} files; clean them one at a time")
    name = table.files[0].uri if table else ""
    suffix = Path(urlsplit(name).path if is_remote(name) else name).suffix.lower()
    return [suffix] if suffix in _OTHER_FORMATS else _TEXT


def write_cleaned(source: Source, kept: Rows, target: Path) -> Cleaned:
    if not len(kept):
        raise ValueError(f"no sample is good, so {target} was not written")
    index, needs = source.dataset.index, {}
    prefix = _way_back(source, target)
    with replacing(target) as draft:
        if index.table is None:
            write_csv(draft, _listed(source, kept, _prefixer(prefix)))
        else:
            # A secret stays out of the file, and headers follow img_dir, never a cell.
            private = redact(prefix) != prefix or source.dataset.reader.options.headers
            paths = index.paths if isinstance(index.paths, Cells) and index.paths.is_csv else None
            has_masks = source.annotations and source.annotations.masks
            if prefix and (private or paths is None or has_masks):
                needs["img_dir"], prefix = redact(prefix), ""
            copy_rows(index.table, kept, draft, {paths.column: _prefixer(prefix)} if paths else {})
        if _difference(index, kept, prefix, draft, source.layout):
            # A class has lost its last row, or the names that remain all look like numbers.
            needs["classes"] = index.classes
            named = source.layout | {"classes": index.classes}
            if problem := _difference(index, kept, prefix, draft, named):
                raise ValueError(f"{target} was not written: {problem}")
        if source.loses_a_class(kept):
            needs["classes"] = source.classes
    return Cleaned(str(target), len(kept), needs)


def _way_back(source: Source, target: Path) -> str:
    """What to put before relative paths so that they lead from `target` to the same files."""
    index = source.dataset.index
    if source.has_img_dir or index.stored:
        return ""
    if is_remote(index.base):
        return index.base
    base, home = Path(index.base).resolve(), target.parent.resolve()
    if base == home:
        return ""
    inside = index.table is None and base.is_relative_to(home)
    return (base.relative_to(home) if inside else base).as_posix()


def _prefixer(prefix: str) -> Callable[[str], str]:
    if not prefix:
        return str
    folder = (
        prefix if is_remote(prefix) else f"{prefix.rstrip('/')}/"
    )  # or Windows would add its own
    return lambda name: name if is_remote(name) else join(folder, name.replace("\\", "/"))


def _listed(source: Source, kept: Rows, moved: Callable[[str], str]) -> Iterator[list[str]]:
    index = source.dataset.index
    yield ["path", "label"] if index.classes else ["path"]
    for rows in in_pieces(kept):
        for name, label in zip(index.names(rows), index.targets(rows), strict=True):
            if _NOT_IN_A_CELL.search(name):
                raise ValueError(f"an index cannot name the file {name!r}; rename it")
            yield [moved(name), index.classes[label]] if index.classes else [moved(name)]


def _difference(index: Index, kept: Rows, prefix: str, draft: Path, layout: dict[str, Any]) -> str:
    """How the draft, read as a user would, differs from the kept rows; empty if it does not."""
    try:
        copy = read_index(draft, **layout)
    except IndexFileError as error:
        return "it would not open: " + str(error).replace(os.path.abspath(draft), "the copy")
    if len(copy) != len(kept):
        return f"it would have {len(copy):,} rows, not {len(kept):,}; has the index changed?"
    moved = _prefixer(prefix)
    for rows in in_pieces(np.arange(len(kept))):
        for name, copied in zip(index.names(kept[rows]), copy.names(rows), strict=True):
            if moved(name) != copied:
                return f"the path {redact(name)!r} would read back as {redact(copied)!r}"
    labels: Any = None if index.labels is None else index.labels[kept]
    if copy.classes != index.classes or not np.array_equal(np.asarray(copy.labels), labels):
        return "its labels would read back differently"
    return ""
