"""The dataset that a command works on, and its rows as people know them."""

import itertools
import os
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.cli.annotations import Annotations, Samples
from asyncloader.cli.arguments import ANNOTATION_OPTIONS, INDEX_OPTIONS, READ_OPTIONS, SHARD_OPTIONS
from asyncloader.cli.findings import Entry
from asyncloader.cli.folders import is_folder, is_shard, open_folder
from asyncloader.cli.shards import Shards
from asyncloader.datasets.tables.csv_images import CsvImageDataset
from asyncloader.datasets.tables.decoding import Transform
from asyncloader.datasets.tables.files import Files, NamedFiles
from asyncloader.datasets.tables.pairs import PairDataset
from asyncloader.index import Cells, Index, Rows
from asyncloader.index.arrays import to_numpy
from asyncloader.index.source import absolute
from asyncloader.storage import is_remote, redact
from asyncloader.storage.archives.archive import is_tar

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Source:
    dataset: PairDataset
    name: str
    """As the user gave it, without secrets."""
    layout: dict[str, Any]
    """The keywords of `read_index` that the user gave."""
    has_img_dir: bool
    annotations: Annotations | None = None

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def is_annotated(self) -> bool:
        return self.annotations is not None

    @property
    def samples(self) -> Samples | None:
        """None if each row is a sample."""
        return self.annotations.samples if self.annotations else None

    @property
    def classes(self) -> Any:
        return (self.annotations or self.dataset.index).classes

    def rows_of(self, sample: int) -> Rows:
        return self.samples.rows_of(sample) if self.samples else np.array([sample])

    def files(self) -> list[Files]:
        """The images, and the masks if there are any."""
        masks = self.annotations and self.annotations.masks
        return [self.dataset._contents.files[0], *([masks] if masks else [])]

    def is_local(self) -> bool:
        return all(isinstance(one, NamedFiles) and one.index.local for one in self.files())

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
        return f"{where} ({entry.path})" if entry.path else where

    def categories(self) -> tuple[list[Any], NDArray[np.integer[Any]]] | None:
        """The classes and each row's place among them or -1, if one label has classes."""
        labels = (self.annotations or self.dataset.index).labels
        if labels is None or labels.ndim != 1 or labels.dtype.kind == "f":
            return None
        has_label = self.annotations.has_label() if self.annotations else np.ones(len(labels), bool)
        if not (names := self.classes):
            values = np.unique(labels[has_label])
            names, labels = values.tolist(), np.searchsorted(values, labels)
        return names, np.where(has_label, labels, -1)

    def loses_a_class(self, kept: Rows) -> bool:
        """For the labels that go with annotations, which the index knows nothing of."""
        if not (self.annotations and self.classes and (categories := self.categories())):
            return False
        return not np.isin(np.arange(len(self.classes)), categories[1][kept]).all()

    def includes(self, file: Path) -> bool:
        """Whether `file` is the index, or one of the images or masks."""
        places = self.dataset.index.places
        uris = itertools.chain(
            [origin.uri for origin in places.files] if places else [],
            *(_named_like(file, one.index) for one in self.files() if isinstance(one, NamedFiles)),
        )
        return any(
            not is_remote(uri) and os.path.exists(uri) and file.samefile(uri) for uri in uris
        )

    def _labels(self, rows: Rows) -> list[Any]:
        numbers, classes = (self.annotations or self.dataset.index).labels, self.classes
        if numbers is None:
            return [None] * len(rows)
        labels: list[Any] = numbers[rows].tolist()
        if numbers.ndim == 2:
            names = [(classes or {}).get(column) for column in self.layout["label_column"]]
            return [
                [known[int(n)] if known else n for known, n in zip(names, label, strict=True)]
                for label in labels
            ]
        if classes:
            labels = [classes[label] if label >= 0 else None for label in labels]
        if self.annotations and (boxes := self.annotations.boxes):
            return [a if has else None for a, has in zip(labels, boxes.present[rows], strict=True)]
        return labels


def _named_like(file: Path, index: Index) -> Iterator[str]:
    names = {os.fsencode(file.name), os.fsencode(file.resolve().name)}
    rows = np.arange(len(index))
    if isinstance(index.paths, Cells):
        chunks = [chunk.cast(pa.large_binary()) for chunk in index.paths.chunks]
        alike = [np.concatenate([to_numpy(pc.ends_with(c, n)) for c in chunks]) for n in names]
        rows = rows[np.logical_or.reduce(alike)]
    return (uri for part in in_pieces(rows) for uri in index.uris(part))


def open_source(
    options: Namespace, transform: Transform | None = None, **settings: Any
) -> Source | Shards:
    """`settings` are further keywords for the dataset. Shards take their `transform` later."""
    given = vars(options)
    layout = {name: given[name] for name in INDEX_OPTIONS if given[name] is not None}
    settings |= {name: given[name] for name in READ_OPTIONS if given[name] is not None}
    settings["headers"] = dict(options.http_header or ())
    settings["storage_options"] = dict(options.storage_option or ())
    name = redact(options.source)
    if (shards := _as_shards(options, settings)) is not None:
        return shards
    annotating = [name for name in ANNOTATION_OPTIONS if given[name] is not None]
    if is_folder(options.source):
        labelled = options.label_column != []
        if not labelled:
            del layout["label_column"]
        misplaced = [*layout, *annotating]
        if all(option in SHARD_OPTIONS for option in misplaced):
            found = open_folder(options.source, labelled, transform=transform, **settings)
            if isinstance(found, list):
                return Shards(found, name, options, **settings).with_fields()
            if not misplaced:
                return Source(found, name, {}, False)
        worst = min(misplaced, key=SHARD_OPTIONS.__contains__)
        raise ValueError(f"{worst}= is for an index file, but {name} is a folder")
    if annotating:
        usable = ["mask_column", "frame"] * (options.mask_column is not None)
        if not options.box_columns and (unused := [n for n in annotating if n not in usable]):
            raise ValueError(f"{unused[0]}= is for boxes; pass box_columns=")
        layout = {key: value for key, value in layout.items() if key != "classes"}
        layout["label_column"] = []  # a row without a box has none, which an index would refuse
    elif len(options.label_column or ()) == 1:
        (layout["label_column"],) = options.label_column
    img_dir = layout.pop("img_dir", None)
    if img_dir and not is_remote(img_dir) and not is_folder(img_dir):
        raise ValueError(f"img_dir={img_dir} is not a folder")
    dataset = CsvImageDataset(options.source, img_dir, transform=transform, **layout, **settings)
    annotations = Annotations(dataset, options) if annotating else None
    return Source(dataset, name, layout, img_dir is not None, annotations)


def _as_shards(options: Namespace, settings: dict[str, Any]) -> Shards | None:
    """The shards that the arguments name, if they do. A shell makes several of one pattern."""
    patterns, name = [options.source, *options.more_shards], redact(options.source)
    if options.more_shards:
        if others := [pattern for pattern in patterns if not is_shard(pattern)]:
            raise ValueError(
                f"only tar shards can be given several at a time, and {redact(others[0])} is none; "
                "put a glob in quotes"
            )
        name += f" and {len(options.more_shards):,} more"
    elif not is_shard(options.source):
        return None
    shards = Shards(patterns, name, options, **settings)
    is_one_tar = shards.uris == [absolute(options.source)] and is_tar(options.source)
    names_files = any([options.path_column, options.mask_column, options.label_column])
    is_archive = is_one_tar and not (names_files or shards.look_like_samples())
    return None if is_archive else shards.with_fields()


def in_pieces(rows: Rows) -> Iterator[Rows]:
    """Few enough rows at a time that Python objects for them take no memory to speak of."""
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
