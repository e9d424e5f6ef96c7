"""The dataset that a command works on, and its rows as people know them."""

import itertools
import os
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.cli.arguments import INDEX_OPTIONS, READ_OPTIONS
from asyncloader.cli.folders import is_folder, open_folder
from asyncloader.datasets.tables.csv_images import CsvImageDataset
from asyncloader.datasets.tables.pairs import PairDataset
from asyncloader.index import Cells, Rows
from asyncloader.index.arrays import to_numpy
from asyncloader.storage import is_remote, redact

_ROWS_AT_ONCE = 4096


class Entry(NamedTuple):
    index: int  # type: ignore[assignment]
    line: int | None
    path: str
    label: Any
    """A class's name, a number, a list of those for several columns, or None."""


@dataclass(frozen=True)
class Source:
    dataset: PairDataset
    name: str
    """As the user gave it, without secrets."""
    layout: dict[str, Any]
    """The keywords of `read_index` that the user gave."""
    has_img_dir: bool

    def entries(self, rows: Rows) -> list[Entry]:
        index = self.dataset.index
        paths = [redact(name) if "://" in name else name for name in index.names(rows)]
        numbers = rows.tolist()
        lines = [index.line(row) for row in numbers]
        return list(map(Entry, numbers, lines, paths, self._labels(rows)))

    def place(self, entry: Entry) -> str:
        places = self.dataset.index.places
        if places is None:
            return entry.path
        file, line = places.find(entry.index)
        where = file.place(line) if len(places.files) > 1 else f"{file.unit} {line}"
        return f"{where} ({entry.path})"

    def categories(self) -> tuple[list[Any], NDArray[np.integer[Any]]] | None:
        """The classes and each row's place among them, if there is one label that has classes."""
        index = self.dataset.index
        if index.labels is None or index.labels.ndim != 1 or index.labels.dtype.kind == "f":
            return None
        if index.classes:
            return index.classes, index.labels
        values = np.unique(index.labels)
        return values.tolist(), np.searchsorted(values, index.labels)

    def includes(self, file: Path) -> bool:
        """Whether `file` is the index or one of the images."""
        index = self.dataset.index
        names = {os.fsencode(file.name), os.fsencode(file.resolve().name)}
        rows = np.arange(len(index))
        if isinstance(index.paths, Cells):
            chunks = [chunk.cast(pa.large_binary()) for chunk in index.paths.chunks]
            alike = [np.concatenate([to_numpy(pc.ends_with(c, n)) for c in chunks]) for n in names]
            rows = rows[np.logical_or.reduce(alike)]
        tables = [origin.uri for origin in index.places.files] if index.places else []
        uris = itertools.chain(
            tables, (uri for part in in_pieces(rows) for uri in index.uris(part))
        )
        return any(
            not is_remote(uri) and os.path.exists(uri) and file.samefile(uri) for uri in uris
        )

    def _labels(self, rows: Rows) -> list[Any]:
        index = self.dataset.index
        if index.labels is None:
            return [None] * len(rows)
        labels: list[Any] = index.labels[rows].tolist()
        if index.labels.ndim == 1:
            return [index.classes[label] for label in labels] if index.classes else labels
        names = [(index.classes or {}).get(column) for column in self.layout["label_column"]]
        return [
            [known[int(n)] if known else n for known, n in zip(names, label, strict=True)]
            for label in labels
        ]


def open_source(options: Namespace, **settings: Any) -> Source:
    """`settings` are further keywords for the dataset."""
    given = vars(options)
    layout = {name: given[name] for name in INDEX_OPTIONS if given[name] is not None}
    settings |= {name: given[name] for name in READ_OPTIONS if given[name] is not None}
    settings["headers"] = dict(options.http_header or ())
    settings["storage_options"] = dict(options.storage_option or ())
    name = redact(options.source)
    if is_folder(options.source):
        labelled = options.label_column != []
        if not labelled:
            del layout["label_column"]
        if layout:
            raise ValueError(f"{next(iter(layout))}= is for an index file, but {name} is a folder")
        return Source(open_folder(options.source, labelled, **settings), name, {}, False)
    if len(options.label_column or ()) == 1:
        (layout["label_column"],) = options.label_column
    img_dir = layout.pop("img_dir", None)
    if img_dir and not is_remote(img_dir) and not is_folder(img_dir):
        raise ValueError(f"img_dir={img_dir} is not a folder")
    dataset = CsvImageDataset(options.source, img_dir, **layout, **settings)
    return Source(dataset, name, layout, has_img_dir=img_dir is not None)


def in_pieces(rows: Rows) -> Iterator[Rows]:
    """Few enough rows at a time that Python objects for them take no memory to speak of."""
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
