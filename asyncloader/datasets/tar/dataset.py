"""A stream of samples from WebDataset shards."""

import copy
import hashlib
import posixpath
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.iterable import IterableDataset
from asyncloader.datasets.streams.source import Pass, StreamSource
from asyncloader.datasets.tar.fields import IMAGES, Decoder, Field, alternatives, class_decoders
from asyncloader.datasets.tar.interleave import OpenShard, interleave
from asyncloader.datasets.tar.records import Record, RecordParser
from asyncloader.datasets.tar.shares import Share, expand, shares_of
from asyncloader.index.globs import expand_globs
from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.reprs import summary
from asyncloader.runtime.sample import current_counters
from asyncloader.runtime.steps import Step, Where
from asyncloader.samplers.orders import permutation
from asyncloader.storage import open_reader, redact
from asyncloader.storage.cache import CachedReader
from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.options import MAX_BYTES, RETRIES, TIMEOUT, Headers
from asyncloader.storage.uris import Location
from asyncloader.transforms.image_types import ImageType, check_image_type


class TarDataset(StreamSource, IterableDataset[Any]):
    """Streams tar shards in the WebDataset layout, yielding `(image, label)` by default.

    Args:
        shards: A path or URI, a pattern such as `"train-{000..146}.tar"` or `"train-*.tar"`, or a
            list of them.
        transform: Applied to the first field.
        target_transform: Applied to the second field.
        image_type: What `transform` gets its images as: "numpy", "pil" or "tensor".
        fields: The extensions that make up a sample, each with alternatives as in `"jpg;png"`.
            `"__key__"` is the sample's name and `"__url__"` its shard. A single string gives
            bare values instead of tuples. By default they are any image and `"cls;class"`.
        decoders: Functions from a file's bytes to its value, by extension.
        classes: The names of the classes, which shards do not record.
        shuffle: Whether every epoch reorders the shards and mixes their samples in a buffer.
        shuffle_buffer: How many samples, still encoded, that buffer holds.
        open_shards: How many shards are read at once.
        max_sample_bytes: The limit on a sample's files together, after decompression.
        origin: The only origin that is sent `headers`; by default, the first remote shard's.

    The remaining arguments are those of `TableDataset`.
    """

    def __init__(
        self,
        shards: Location | Iterable[Location],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        image_type: ImageType | None = None,
        fields: str | Sequence[str] = (IMAGES, "cls;class"),
        decoders: Mapping[str, Decoder] | None = None,
        classes: Sequence[str] | None = None,
        shuffle: bool = True,
        shuffle_buffer: int = 1000,
        open_shards: int = 8,
        max_sample_bytes: int = 256 << 20,
        cache: Location | None = None,
        cache_size: int | None = None,
        immutable: bool = False,
        origin: Location | None = None,
        headers: Headers | None = None,
        connection: ConnectionOptions | None = None,
        storage_options: Mapping[str, Any] | None = None,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        check_image_type(image_type)
        names = expand(shards)
        self.transform = transform
        self.target_transform = target_transform
        self.image_type = image_type
        self.fields = fields
        self.decoders = dict(decoders or {})
        self.classes = None if classes is None else list(classes)
        self.open_shards = whole_number("open_shards", open_shards)
        self.max_sample_bytes = whole_number("max_sample_bytes", max_sample_bytes)
        self._shuffles = shuffle
        self._shuffle_buffer = whole_number("shuffle_buffer", shuffle_buffer, least=0) * bool(
            shuffle
        )
        self._reader = open_reader(
            *names,
            cache=cache,
            cache_size=cache_size,
            immutable=immutable,
            origin=origin,
            headers=headers,
            connection=connection,
            storage_options=storage_options,
            timeout=timeout,
            retries=retries,
            max_bytes=max_bytes,
        )
        self.shards = expand_globs(names, self._reader)
        if not isinstance(fields, Sequence):  # a set would swap them from run to run
            raise TypeError(f"fields must be a string, a list or a tuple, not {fields!r}")
        if len(self._field_names()) < (1 if target_transform is None else 2):
            raise ValueError(
                f"fields={fields!r} is too short: it needs one field, and two for target_transform"
            )

    def __repr__(self) -> str:
        details = {"first": redact(self.shards[0]), "transform": self.transform}
        return summary(self, f"{len(self.shards):,} shards", details)

    def with_transform(self, transform: Callable[[Any], Any] | None) -> Self:
        """A copy with another transform."""
        other = copy.copy(self)
        other.transform = transform
        return other

    def _field_names(self) -> Sequence[str]:
        return [self.fields] if isinstance(self.fields, str) else self.fields

    def _records(self, this_pass: Pass) -> AsyncGenerator[Record, None]:
        host = this_pass.host
        assert host is not None
        if isinstance(self._reader, CachedReader):
            self._reader.store.start_epoch()
        shares = shares_of(self.shards, this_pass.rank, this_pass.world_size)
        if self._shuffles:
            shares = [shares[i] for i in _shard_order(len(shares), this_pass)]
        extensions = frozenset(alternatives(";".join(self._field_names())))

        def open_shard(share: Share) -> OpenShard:
            parser = RecordParser(redact(share.uri), extensions, self.max_sample_bytes)
            return OpenShard(share, self._reader, parser, host)

        return interleave(shares, self.open_shards, open_shard, host)

    def _recipe(self, fused: bool) -> Recipe:
        return _TarRecipe(self, fused)


def _shard_order(count: int, this_pass: Pass) -> Iterable[int]:
    if this_pass.numpy_order:
        return np.random.default_rng(this_pass.seed).permutation(count)
    return permutation(count, this_pass.seed)(np.arange(count))


class _TarRecipe(Recipe):
    def __init__(self, dataset: TarDataset, fused: bool) -> None:
        self._dataset = dataset
        self._bare = isinstance(dataset.fields, str)
        transforms = {0: dataset.transform, 1: dataset.target_transform}
        decoders = (class_decoders(dataset.classes) if dataset.classes else {}) | dataset.decoders
        fields = [
            Field(
                name,
                transforms.get(i),
                decoders,
                fused=fused,
                max_bytes=dataset.max_sample_bytes,
                image_type=None if i else dataset.image_type,
            )
            for i, name in enumerate(dataset._field_names())
        ]
        self._count = len(fields)
        parts = [step.on_part(i) for i, field in enumerate(fields) for step in field.steps]
        rest = fields[0].steps if self._bare else (*parts, Step(tuple, Where.INLINE))
        self.steps = Step(self._split, Where.CPU), *rest

    def _split(self, record: Record) -> Any:
        current_counters().bytes_read += record.size
        return record if self._bare else [record] * self._count

    def describe(self, record: Record) -> str:
        return f"{record.key!r} in {record.shard}"

    def fingerprint(self) -> str:
        dataset = self._dataset
        names = [posixpath.basename(redact(uri).partition("?")[0]) for uri in dataset.shards]
        order = names, dataset.open_shards, dataset._shuffles, dataset._shuffle_buffer
        return hashlib.blake2b(ascii(order).encode(), digest_size=8).hexdigest()
