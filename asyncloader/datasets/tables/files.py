"""Datasets that are a table of URIs and labels."""

import os
from collections.abc import Callable, Sequence
from types import CoroutineType
from typing import Any

from asyncloader.datasets.base import ReadyDataset
from asyncloader.datasets.recipe import Recipe
from asyncloader.index import Index, TableSource, read_index
from asyncloader.index.table import locations_of
from asyncloader.runtime.awaitables import then
from asyncloader.storage import Reader, open_reader
from asyncloader.storage.cache import CachedReader
from asyncloader.transforms.image_types import ImageType, check_image_type

Transform = Callable[[Any], Any]
Location = str | os.PathLike[str]

Item = tuple[Any, Any]
"""A row's URI, or what was read from it, and its label: None if the dataset has no labels."""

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


class FileRecipe(Recipe):
    """Reads a row's file, makes its sample with `from_bytes`, and pairs that with its label."""

    def __init__(self, dataset: FileDataset, from_bytes: Callable[[bytes], Any]) -> None:
        self.index = dataset.index
        self.reader = dataset.reader
        self.target_transform = dataset.target_transform
        self.from_bytes = from_bytes
        if isinstance(self.reader, CachedReader):
            self.reader.store.start_epoch()

    def locate(self, indices: Sequence[Any]) -> Sequence[Item]:
        rows = self.index.rows(indices)
        return list(zip(self.index.uris(rows), self.index.targets(rows), strict=True))

    def must_read(self, items: Sequence[Item]) -> bool:
        return self.reader.must_await(() if self.index.local else (uri for uri, _ in items))

    async def read(self, item: Item) -> Item:
        return await self.reader.read(item[0]), item[1]

    def decode(self, raw: Item) -> Any:
        data, label = raw
        sample = self.from_bytes(self.reader.read_local(data) if type(data) is str else data)
        return self.labelled(sample, label)

    def labelled(self, sample: Any, label: Any) -> Any:
        """`(sample, label)` after `target_transform`; a coroutine if either part is async."""
        if label is None:
            return sample
        if type(sample) is CoroutineType:
            return then(sample, lambda ready: self.labelled(ready, label))
        if self.target_transform is None:
            return sample, label
        return then(self.target_transform(label), lambda target: (sample, target))

    def width(self) -> int:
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
