"""WebDataset shards as a command's source. The options for columns name extensions there."""

import os
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from asyncloader import DataLoader
from asyncloader import fields as F
from asyncloader.cli.annotations import fitted_mask
from asyncloader.cli.arguments import ANNOTATION_OPTIONS, INDEX_OPTIONS, SHARD_OPTIONS
from asyncloader.cli.examining import Examine, examine_file, not_read
from asyncloader.cli.findings import Entry, Finding, Verdict
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.tables.alignment import Alignment
from asyncloader.datasets.tar import TarDataset
from asyncloader.datasets.tar.fields import (
    IMAGES,
    ClassNumber,
    alternatives,
    inflate,
    integer,
    is_image,
)
from asyncloader.datasets.tar.interleave import OpenShard
from asyncloader.datasets.tar.records import Record
from asyncloader.index import Rows
from asyncloader.media.images.decode import MAX_PIXELS
from asyncloader.media.orientation import Orientation, Size
from asyncloader.runtime.steps import Step, Where
from asyncloader.storage import is_remote, redact

_LABELS = "cls;class"
_RECORDS_LOOKED_AT = 8
_EXTENSIONS_LISTED = 10


class Examined(NamedTuple):
    """What became of one sample's files. A `Finding` stands for a file with a fault."""

    shard: str
    key: str
    image: Any
    mask: Any = None
    label: int | Finding | None = None


class _Broken(NamedTuple):
    """Takes the place of all the records that a shard failed to give."""

    shard: str
    error: Exception


class _ForgivingShard(OpenShard):
    _is_broken = False

    async def refill(self) -> bool:
        try:
            return not self._is_broken and await super().refill()
        except (OSError, ValueError) as error:
            broken: Any = _Broken(redact(self._share.uri), error)
            self.ready.append(broken)
            self._is_broken = True
            return True


class _Records(TarDataset):
    """Gives what `examine` makes of each record, and goes on past a bad shard."""

    _shard_type = _ForgivingShard
    examine: Callable[[Any], Any] = staticmethod(lambda record: record)

    def _recipe(self, fused: bool) -> Recipe:
        recipe = Recipe()
        recipe.steps = (Step(self.examine, Where.CPU),)
        return recipe


class Shards:
    """The samples are not known beforehand, so `add` notes each as it is examined."""

    samples = None

    def __init__(self, patterns: Sequence[str], name: str, options: Namespace, **reading: Any):
        self.name = name
        self._options = options
        self._max_pixels = reading.pop("max_pixels", MAX_PIXELS)
        if "max_bytes" in reading:
            reading["max_sample_bytes"] = reading["max_bytes"]
        self._reading = reading
        first = _Records(patterns, fields="__key__", shuffle=False, open_shards=1, **reading)
        self.uris = first.shards
        with DataLoader[list[Any]](first, _RECORDS_LOOKED_AT, collate_fn=list) as loader:
            self._first: list[Any] = next(iter(loader), [])
        self._records = [record for record in self._first if isinstance(record, Record)]
        self._folder = _common_folder([redact(uri) for uri in self.uris])
        self._shards: list[str] = []
        self._keys: list[str] = []
        self._labels: list[int | None] = []

    def look_like_samples(self) -> bool:
        """Whether a lone tar file is a shard, and no archive of a folder."""
        images, labels = alternatives(IMAGES), alternatives(_LABELS)

        def is_sample(record: Record) -> bool:
            files = record.files.keys()
            is_loose = "/" not in record.key.removeprefix("./")  # a folder could be its class
            telling = [name for name in files if is_loose or is_image(name) or name in labels]
            return len(telling) > 1 and not files.isdisjoint(images)

        if not self._records:  # an archive can still have files that are in no sample
            return any(isinstance(broken.error, FileNotFoundError) for broken in self._first)
        return all(map(is_sample, self._records))

    def with_fields(self) -> Self:
        """Choose them by the options, and else as `TarDataset` would."""
        options = self._options
        for option in *INDEX_OPTIONS, *ANNOTATION_OPTIONS:
            if option not in SHARD_OPTIONS and getattr(options, option) is not None:
                raise ValueError(f"{option}= is for an index file, but {self.name} is shards")
        if len(options.label_column or ()) > 1:
            raise ValueError("with shards, label_column= takes only one extension")
        if not self._first:
            raise ValueError(f"{self.name} has no samples")
        if not self._records:
            shard, error = self._first[0]
            if isinstance(error, FileNotFoundError) and "*" in shard:
                error.add_note("a web server cannot be listed, so use braces, as in {000..146}")
            raise error
        self._image = self._found("path_column", options.path_column, IMAGES)
        self._mask = self._label = None
        if options.mask_column is not None:
            self._mask = self._found("mask_column", options.mask_column)
            mask = F.Mask(self._mask, frame=options.frame)
            self._align = Alignment({0: F.Image(0), "mask": mask})
        if options.label_column or (options.label_column is None and self._has(_LABELS)):
            (given,) = options.label_column or [None]
            self._label = self._found("label_column", given, _LABELS)
        self._number = ClassNumber(options.classes) if options.classes else integer
        return self

    @property
    def is_annotated(self) -> bool:
        return self._mask is not None

    def unread_extensions(self) -> list[str]:
        read = alternatives(";".join(self._names()))
        return [extension for extension in self._extensions() if extension not in read]

    def dataset(self, transform: Callable[[Any], Any]) -> TarDataset:
        image = F.Image(self._image, max_pixels=self._max_pixels)
        label = [F.Label(self._label, self._options.classes)] if self._label else []
        return TarDataset(self.uris, transform, fields=[image, *label], **self._reading)

    def examined(self, image: Examine, mask: Examine, shuffle: bool) -> Any:
        """A stream with an `Examined` for each sample."""
        records = _Records(self.uris, fields=self._names(), shuffle=shuffle, **self._reading)

        def look(record: Record, field: str | None, examine: Examine, what: str) -> Any:
            if field is None:
                return None
            extension = next(filter(record.files.__contains__, alternatives(field)), None)
            if extension is None:
                reason = f"it has no {what}, only {', '.join(record.files)}"
                return Finding(Verdict.MISSING, reason=reason)

            def inflated(data: bytes) -> Any:
                return examine(inflate(data, extension, records.max_sample_bytes))

            content = record.files[extension] or b""
            return examine_file(inflated if extension.endswith(".gz") else examine, content)

        def examine(record: Record | _Broken) -> Examined:
            if isinstance(record, _Broken):
                return Examined(record.shard, "", _finding_for(record))
            return Examined(
                record.shard,
                record.key,
                look(record, self._image, image, "image"),
                look(record, self._mask, mask, "mask"),
                look(record, self._label, self._number, "label"),
            )

        records.examine = examine
        return records

    def add(self, sample: Examined) -> int:
        """Returns its row."""
        self._shards.append(sample.shard)
        self._keys.append(sample.key)
        self._labels.append(None if isinstance(sample.label, Finding) else sample.label)
        return len(self._keys) - 1

    def fault_in_label(self, sample: Examined) -> Finding | None:
        label = sample.label
        if isinstance(label, Finding) and label.verdict != Verdict.MISSING:
            return label._replace(reason=f"the {self._label!r} file: {label.reason}")
        return label if isinstance(label, Finding) else None

    def mask_on(self, size: Size, turn: Orientation, mask: Any) -> NDArray[Any] | Finding:
        if isinstance(mask, Finding) and mask.verdict == Verdict.MISSING:
            return mask
        return fitted_mask(self._align, size, turn, mask, lambda: self._mask or "")

    # As a `Source`.

    def __len__(self) -> int:
        return len(self._keys)

    def entries(self, rows: Rows) -> list[Entry]:
        classes, entries = self._options.classes, []
        for row in rows.tolist():
            shard, label = self._shards[row].removeprefix(self._folder), self._labels[row]
            path = "/".join(filter(None, [shard.removesuffix("?..."), self._keys[row]]))
            named = classes[label] if classes and label is not None else label
            entries.append(Entry(row, None, path, named))
        return entries

    def place(self, entry: Entry) -> str:
        return entry.path

    def categories(self) -> tuple[list[Any], NDArray[np.integer[Any]]] | None:
        if self._label is None:
            return None
        classes = self._options.classes
        found = sorted({label for label in self._labels if label is not None})
        numbers = list(range(len(classes))) if classes else found
        places: dict[int | None, int] = {number: place for place, number in enumerate(numbers)}
        return classes or numbers, np.array([places.get(n, -1) for n in self._labels], np.intp)

    def includes(self, file: Path) -> bool:
        local = (uri for uri in self.uris if not is_remote(uri) and os.path.exists(uri))
        return any(map(file.samefile, local))

    def _names(self) -> list[str]:
        return list(filter(None, [self._image, self._mask, self._label]))

    def _extensions(self) -> list[str]:
        found = dict.fromkeys(extension for record in self._records for extension in record.files)
        return list(found)[:_EXTENSIONS_LISTED]

    def _has(self, field: str) -> bool:
        return any(name in record.files for record in self._records for name in alternatives(field))

    def _found(self, option: str, given: str | int | None, default: str = "") -> str:
        if self._has(field := default if given is None else str(given)):
            return field
        raise ValueError(
            f"the first samples of {self.name} have no {'image' if given is None else repr(given)} "
            f"file; give {option}= one of their extensions: {', '.join(self._extensions())}"
        )


def _common_folder(names: Sequence[str]) -> str:
    return re.sub(r"[^/\\]*\Z", "", os.path.commonprefix(names))  # noqa: RUF071  (some are URLs)


def _finding_for(broken: _Broken) -> Finding:
    if isinstance(broken.error, OSError):
        return not_read(broken.shard, broken.error)
    reason = str(broken.error).removeprefix(f"cannot read the shard {broken.shard}: ")
    return Finding(Verdict.DAMAGED, reason=f"{reason}; any later samples in it are lost")
