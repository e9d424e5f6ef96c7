"""Datasets that are a table of URIs and labels."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from asyncloader.datasets.base import ReadyDataset
from asyncloader.datasets.recipe import Group, Recipe, Steps, labelled_steps
from asyncloader.index import Index, TableSource, read_index
from asyncloader.index.table import locations_of
from asyncloader.runtime.steps import Step, Where, steps_of
from asyncloader.storage import Reader, open_reader
from asyncloader.storage.cache import CachedReader
from asyncloader.transforms.image_types import ImageType, check_image_type

Transform = Callable[[Any], Any]
Location = str | os.PathLike[str]

_INDEX_OPTIONS = read_index.__kwdefaults__ or {}


class FileDataset(ReadyDataset[Any]):
    """Each row of `index` names a file and gives its label. Subclasses supply `_recipe`."""

    def __init__(
        self,
        index: Index,
        transform: Transform | None,
        target_transform: Transform | None,
        *,
        reader: Reader,
        image_type: ImageType | None = None,
    ) -> None:
        check_image_type(image_type)
        self.index = index
        self.transform = transform
        self.target_transform = target_transform
        self.image_type = image_type
        self.reader = reader
        self.classes = index.classes

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} samples>"

    def _target_steps(self) -> Steps:
        return steps_of(self.target_transform)


class FileRecipe(Recipe):
    """Reads a row's file, takes its bytes through `later`, and pairs the result with its label."""

    def __init__(self, dataset: FileDataset, later: Steps, with_labels: bool = True) -> None:
        self.index = dataset.index
        self.reader = dataset.reader
        self._has_labels = with_labels and dataset.index.labels is not None
        target = dataset._target_steps()
        local, overlapped = (*self.local_steps(), *later), (*self.overlapped_steps(), *later)
        self.steps = labelled_steps(local, target) if self._has_labels else local
        self._overlapped = labelled_steps(overlapped, target) if self._has_labels else overlapped
        if isinstance(self.reader, CachedReader):
            self.reader.store.start_epoch()

    def local_steps(self) -> Steps:
        return (Step(self.reader.read_local, Where.CPU),)

    def overlapped_steps(self) -> Steps:
        """For a batch that has a remote file, or from a disk that has been slow."""
        return (Step(self.reader.read, Where.IO_LOOP),)

    def sources(self, rows: Any, uris: list[str]) -> Sequence[Any]:
        """What the first step is given."""
        return uris

    def must_overlap(self, uris: Sequence[str]) -> bool:
        return self.reader.must_await(() if self.index.local else uris)

    def plan(self, indices: Sequence[Any]) -> Sequence[Group]:
        rows = self.index.rows(indices)
        uris = self.index.uris(rows)
        items = self.sources(rows, uris)
        if self._has_labels:
            items = list(map(list, zip(items, self.index.targets(rows), strict=True)))
        steps = self._overlapped if self.must_overlap(uris) else self.steps
        return [Group(range(len(items)), items, steps)]

    def concurrency(self) -> int:
        return self.reader.concurrency()

    def describe(self, index: Any) -> str:
        try:
            return self.index.describe(index)
        except (IndexError, TypeError):
            return ""

    def fingerprint(self) -> str:
        return self.index.fingerprint()


def open_index(table: TableSource, base: Location | None, **options: Any) -> tuple[Index, Reader]:
    """Read an index. `options` are those of `read_index` and of the reader, mixed."""
    layout = {name: options.pop(name) for name in _INDEX_OPTIONS if name in options}
    reader = open_reader(base, *locations_of(table), **options)
    # `immutable` speaks of the files: their index may well grow.
    options.update(cache=None, cache_size=None)
    uncached = open_reader(base, *locations_of(table), **options)
    return read_index(table, base, reader=uncached, **layout), reader
