"""Images by way of the cache: decoded pixels, else kept bytes, else the source."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from asyncloader.collate.nesting import Shared
from asyncloader.datasets.recipe import SMALLEST_CACHED_IMAGE
from asyncloader.datasets.tables.old_pixels import old_orientation
from asyncloader.datasets.tables.recipe import Part
from asyncloader.index import Index, Rows
from asyncloader.media.orientation import Orientation
from asyncloader.media.pixels import Decoded
from asyncloader.runtime.loop import run_blocking
from asyncloader.runtime.sample import current_counters
from asyncloader.runtime.steps import Step, Where, within_concurrency
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage import is_remote
from asyncloader.storage.cache import Blob, CachedReader, Entry, version_of_bytes

_LARGEST_HELD_BACK = 128 << 10  # larger pixels are written at once, while the CPU's cache has them
_MOST_HELD_BACK = 64
_ENOUGH_TO_TELL = 256


class Decoder(Protocol):
    @property
    def decode_key(self) -> str: ...

    def decode(self, data: bytes) -> Decoded: ...


class _Encoded(NamedTuple):
    """A file whose pixels may be worth keeping. Any other goes as plain bytes."""

    uri: str
    data: bytes
    version: Any


class _Batch(Shared):
    """Samples that share their trips to the catalogue, which cost more than a small image does."""

    def __init__(self, uris: list[str]) -> None:
        self.uris = uris
        self.entries: dict[str, Entry | None] = {}
        self.looking = threading.Lock()
        self.held_back: list[Blob] = []
        self.unfinished = itertools.count(len(uris) - 1, -1)

    def take_held_back(self) -> Iterator[Blob]:
        with contextlib.suppress(IndexError):  # other threads may be taking them too
            while True:
                yield self.held_back.pop()


class PixelCache:
    """An item is a URI, or what was read from it, and its `_Batch`."""

    def __init__(
        self, index: Index, reader: CachedReader, decoder: Decoder, apply_exif: bool
    ) -> None:
        self._index = index
        self._reader = reader
        self._store = reader.store
        self._decoder = decoder
        self._apply_exif = apply_exif
        self._prefix = f"pixels {decoder.decode_key} "
        self._remote_count = self._remote_bytes = 0
        self._room_for_each = self._store.limit * 0.9 / max(len(index), 1)
        self._last_was_small = False

    def part(self) -> Part:
        """It gives `Decoded` pixels, or the bytes of an image whose pixels are not to be kept."""
        steps = (Step(self._pixels, Where.CPU, for_many=self._small_files),)
        return Part(self._locate, steps, read=self._read, must_overlap=self._must_overlap)

    def _locate(self, rows: Rows) -> Sequence[tuple[str, _Batch]]:
        uris = self._index.uris(rows)
        return list(zip(uris, itertools.repeat(_Batch(uris))))

    def _must_overlap(self, items: Sequence[tuple[str, _Batch]]) -> bool:
        uris = items[0][1].uris if items else []
        is_slow = self._reader.must_await(() if self._index.local else uris)
        return is_slow and not all(map(self._is_at_hand, uris))

    async def _read(self, item: tuple[str, _Batch]) -> tuple[Any, _Batch]:
        uri, batch = item
        try:
            if not is_remote(uri):
                load = functools.partial(blocking_pool.run, self._load, uri)
                return await within_concurrency(load, batch), batch
            data = await within_concurrency(self._reader.fetch, uri)
        except Exception:
            if not next(batch.unfinished):
                await blocking_pool.run(self._store.put, batch.take_held_back())
            raise
        return item if data is None else (self._sorted_by_size(uri, data), batch)

    def _pixels(self, item: tuple[Any, _Batch]) -> Any:
        image, batch = item
        try:
            if type(image) is str:
                image = self._load(image, batch)
            if type(image) is _Encoded:
                image = self._decode_and_keep(image, batch)
        finally:
            if not next(batch.unfinished) or len(batch.held_back) >= _MOST_HELD_BACK:
                self._store.put(batch.take_held_back())
        return image

    def _small_files(self, items: list[tuple[Any, _Batch]]) -> list[bytes | None]:
        """Local files that are too small for their pixels to be kept."""
        files: list[bytes | None] = [None] * len(items)
        # Where reads overlap, the items have been read already.
        if self._index.local and self._last_was_small and type(items[0][0]) is str:
            files = self._reader.read_many_local([uri for uri, _ in items], SMALLEST_CACHED_IMAGE)
            for (_, batch), file in zip(items, files, strict=True):
                if file and not next(batch.unfinished):
                    self._store.put(batch.take_held_back())
            current_counters().cache_misses += len(files) - files.count(None)
        return files

    def _name(self, uri: str) -> str:
        return self._prefix + (uri if self._index.local else self._reader.name_of(uri))

    def _is_at_hand(self, uri: str) -> bool:
        if is_remote(uri):
            return self._reader.holds(uri)
        return self._store.remembered(self._name(uri)) is not None

    def _load(self, uri: str, batch: _Batch) -> Decoded | _Encoded | bytes:
        if not self._index.local and is_remote(uri):
            return self._load_remote(uri, batch)
        # Among small files, even looking for pixels is a loss.
        if (
            self._last_was_small
            and len(data := self._reader.read_local(uri)) < SMALLEST_CACHED_IMAGE
        ):
            current_counters().cache_misses += 1
            return data
        self._last_was_small = False
        if self._store.full and self._entry(self._name(uri), batch) is None:
            current_counters().cache_misses += 1
            return self._reader.read_local(uri)
        version = self._reader.version(uri)  # before reading, so that a later change is noticed
        if decoded := self._find_pixels(uri, version, batch):
            current_counters().cache_hits += 1
            return decoded
        current_counters().cache_misses += 1
        return self._sorted_by_size(uri, self._reader.read_local(uri), version)

    def _load_remote(self, uri: str, batch: _Batch) -> Decoded | _Encoded | bytes:
        version = None if self._last_was_small else self._reader.version(uri)
        if decoded := self._find_pixels(uri, version, batch):
            current_counters().cache_hits += 1
            return decoded
        data = self._reader.read_kept(uri)
        if data is None:  # damaged or evicted just now
            data = run_blocking(self._reader.read(uri))
        return self._sorted_by_size(uri, data)

    def _sorted_by_size(self, uri: str, data: bytes, version: Any = None) -> _Encoded | bytes:
        self._last_was_small = small = len(data) < SMALLEST_CACHED_IMAGE
        return data if small else _Encoded(uri, data, version)

    def _entry(self, name: str, batch: _Batch) -> Entry | None:
        if entry := self._store.remembered(name):
            return entry
        if not batch.entries:
            with batch.looking:
                if not batch.entries:
                    names = list(map(self._name, batch.uris))
                    batch.entries = dict(zip(names, self._store.find_all(names), strict=True))
        return batch.entries[name]

    def _find_pixels(self, uri: str, version: Any, batch: _Batch) -> Decoded | None:
        if version is None:
            return None
        name = self._name(uri)
        entry = self._entry(name, batch)
        if entry is None or (data := self._store.view(name, entry)) is None:
            return None
        kept_version, shape, (height, width), *noted = entry.note
        if kept_version != version:
            orientation = None
        elif noted:
            orientation = Orientation(noted[0])
        else:
            orientation = old_orientation(self._reader, uri, name, version, self._apply_exif)
        if orientation is None:
            self._store.discard(name, entry)
            return None
        return Decoded(np.ndarray(shape, np.uint8, data), (height, width), orientation)

    def _decode_and_keep(self, image: _Encoded, batch: _Batch) -> Decoded | bytes:
        uri, data, version = image
        if remote := is_remote(uri):
            version = version_of_bytes(data)  # the same bytes may have come again
            if decoded := self._find_pixels(uri, version, batch):
                return decoded
        if self._store.full or version is None or (remote and self._is_hopeless()):
            return data  # of which only a crop may need decoding
        pixels, full_size, orientation = decoded = self._decoder.decode(data)
        if not remote or self._leaves_room_for_bytes(len(data) + pixels.nbytes):
            name = self._name(uri)
            note = [version, list(pixels.shape), list(map(int, full_size)), int(orientation)]
            if pixels.nbytes > _LARGEST_HELD_BACK:
                self._store.put([Blob(name, pixels.reshape(-1).data, note)])
            else:
                batch.held_back.append(Blob(name, pixels.tobytes(), note))
        return decoded

    def _leaves_room_for_bytes(self, size: int) -> bool:
        """Pixels take ten times the room of a JPEG. They must not crowd out remote bytes."""
        self._remote_count += 1
        self._remote_bytes += size
        return self._remote_bytes / self._remote_count <= self._room_for_each

    def _is_hopeless(self) -> bool:
        """Whether enough remote images have been seen to tell that their pixels will not fit."""
        count = self._remote_count
        return count >= _ENOUGH_TO_TELL and self._remote_bytes / count > self._room_for_each
