"""The recipe for images when there is a cache: decoded pixels, else kept bytes, else the source."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from asyncloader.datasets.files import FileDataset, FileRecipe, Item
from asyncloader.runtime.background import run_blocking
from asyncloader.runtime.sample import current_tally
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage import is_remote
from asyncloader.storage.cache import CachedReader, Entry, version_of_bytes
from asyncloader.transforms.pipeline import Decoded, ImagePipeline


class _Encoded(NamedTuple):
    uri: str
    data: bytes
    version: Any


class _Batch:
    """Samples that share their trips to the catalogue, which cost more than a small image does."""

    def __init__(self, uris: list[str]) -> None:
        self.uris = uris
        self.entries: dict[str, Entry | None] | None = None
        self.finished = itertools.count(1)


class CachedImageRecipe(FileRecipe):
    """An item's second part is its label and its `_Batch`."""

    reader: CachedReader

    def __init__(self, dataset: FileDataset, pipeline: ImagePipeline) -> None:
        super().__init__(dataset, pipeline.from_bytes)
        self._pipeline = pipeline
        self._store = self.reader.store
        self._prefix = f"pixels {pipeline.decode_key} "
        self._remote_count = self._remote_bytes = 0

    def locate(self, indices: Sequence[Any]) -> Sequence[Item]:
        items = super().locate(indices)
        batch = _Batch([uri for uri, _ in items])
        return [(uri, (label, batch)) for uri, label in items]

    def must_read(self, items: Sequence[Item]) -> bool:
        return super().must_read(items) and not all(self._is_at_hand(uri) for uri, _ in items)

    async def read(self, item: Item) -> Item:
        uri, (_, batch) = item
        try:
            if not is_remote(uri):
                return await blocking_pool.run(self._load, uri, batch), item[1]
            data = await self.reader.fetch(uri)
        except Exception:
            await blocking_pool.run(self._finish_one, batch)
            raise
        return item if data is None else (_Encoded(uri, data, None), item[1])

    def decode(self, raw: Item) -> Any:
        image, (label, batch) = raw
        try:
            if type(image) is str:
                image = self._load(image, batch)
            elif type(image) is _Encoded and image.version is None and is_remote(image.uri):
                image = image._replace(version=version_of_bytes(image.data))
                image = self._find_pixels(image.uri, image.version, batch) or image
            if type(image) is _Encoded and not self._store.full:
                image = self._decode_and_keep(image)
        finally:
            self._finish_one(batch)
        if type(image) is _Encoded:
            return self.labelled(self.from_bytes(image.data), label)
        return self.labelled(self._pipeline.from_decoded(image), label)

    def _finish_one(self, batch: _Batch) -> None:
        if next(batch.finished) >= len(batch.uris):
            self._store.flush()

    def _name(self, uri: str) -> str:
        return self._prefix + (uri if self.index.local else self.reader.name_of(uri))

    def _is_at_hand(self, uri: str) -> bool:
        if is_remote(uri):
            return self.reader.holds(uri)
        return self._store.remembered(self._name(uri)) is not None

    def _load(self, uri: str, batch: _Batch) -> Decoded | _Encoded:
        version = self.reader.version(uri)  # before reading, so that a later change is noticed
        if version is not None and (decoded := self._find_pixels(uri, version, batch)):
            current_tally().cache_hits += 1
            return decoded
        if not is_remote(uri):
            current_tally().cache_misses += 1
            return _Encoded(uri, self.reader.read_local(uri), version)
        data = self.reader.read_kept(uri)
        if data is None:  # damaged or evicted just now
            data = run_blocking(self.reader.read(uri))
        return _Encoded(uri, data, version_of_bytes(data))

    def _find_pixels(self, uri: str, version: Any, batch: _Batch) -> Decoded | None:
        name = self._name(uri)
        if (entry := self._store.remembered(name)) is None:
            batch.entries = batch.entries or self._store.find_all(list(map(self._name, batch.uris)))
            entry = batch.entries.get(name)
        if entry is None or (data := self._store.view(name, entry)) is None:
            return None
        kept_version, shape, (height, width) = entry.note
        if kept_version != version:
            self._store.discard(name, entry)
            return None
        return Decoded(np.ndarray(shape, np.uint8, data), (height, width))

    def _decode_and_keep(self, image: _Encoded) -> Decoded:
        decoded = self._pipeline.decode(image.data)
        if image.version is not None and self._pixels_pay(image, decoded):
            note = [image.version, list(decoded.pixels.shape), list(map(int, decoded.full_size))]
            self._store.put_soon(self._name(image.uri), decoded.pixels, note)
        return decoded

    def _pixels_pay(self, image: _Encoded, decoded: Decoded) -> bool:
        """Pixels take ten times the room of a JPEG. They must not crowd out remote bytes."""
        if not is_remote(image.uri):
            return True
        self._remote_count += 1
        self._remote_bytes += len(image.data) + decoded.pixels.nbytes
        return self._remote_bytes / self._remote_count * len(self.index) <= self._store.limit * 0.9
