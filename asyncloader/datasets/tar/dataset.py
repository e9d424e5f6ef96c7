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
from asyncloader.datasets.tar.declared import Form, declared_classes, declared_steps, names_in
from asyncloader.datasets.tar.fields import IMAGES, Decoder, alternatives, class_decoders
from asyncloader.datasets.tar.interleave import OpenShard, interleave
from asyncloader.datasets.tar.recipe import TarRecipe, plain_steps
from asyncloader.datasets.tar.records import Record, RecordParser
from asyncloader.datasets.tar.shares import Share, expand, shares_of
from asyncloader.fields import Field
from asyncloader.index.globs import expand_globs
from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.reprs import summary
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
        transform: Applied to the first field, or to the whole sample if the fields are declared.
        target_transform: Applied to the second field, unless the fields are declared.
        image_type: What `transform` gets its images as: "numpy", "pil" or "tensor".
        fields: The extensions that make up a sample, each with alternatives as in `"jpg;png"`.
            `"__key__"` is the sample's name and `"__url__"` its shard. A single string gives
            bare values instead of tuples. By default they are any image and `"cls;class"`. To
            declare them, give a dict, or any of `asyncloader.fields`, such as `Mask("seg.png")`.
        decoders: Functions from a file's bytes to its value, by extension.
        classes: The names of the classes, which shards do not record.
        shuffle: Whether every epoch reorders the shards and mixes their samples in a buffer.
        shuffle_buffer: How many samples, still encoded, that buffer holds.
        open_shards: How many shards are read at once.
        max_sample_bytes: The limit on a sample's files together, after decompression.
        origin: The only origin that is sent `headers`; by default, the first remote shard's.

    The remaining arguments are those of `TableDataset`.
    """

    _shard_type = OpenShard

    def __init__(
        self,
        shards: Location | Iterable[Location],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        image_type: ImageType | None = None,
        fields: str | Form = (IMAGES, "cls;class"),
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
        self._classes = None if classes is None else list(classes)
        self.classes: Any = self._classes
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
        if not isinstance(fields, Sequence | Mapping):  # a set would swap them from run to run
            raise TypeError(f"fields must be a string, a list, a tuple or a dict, not {fields!r}")
        if len(self._field_names()) < (1 if target_transform is None else 2):
            raise ValueError(
                f"fields={fields!r} is too short: it needs one field, and two for target_transform"
            )
        if self._is_declared():
            self._recipe(fused=False)  # refuses what does not go together now
            self.classes = declared_classes(fields) or self._classes

    def __repr__(self) -> str:
        details = {"first": redact(self.shards[0]), "transform": self.transform}
        return summary(self, f"{len(self.shards):,} shards", details)

    def with_transform(self, transform: Callable[[Any], Any] | None) -> Self:
        """A copy with another transform."""
        other = copy.copy(self)
        other.transform = transform
        return other

    def _field_names(self) -> Sequence[str]:
        return [self.fields] if isinstance(self.fields, str) else names_in(self.fields)

    def _is_declared(self) -> bool:
        fields = self.fields
        return isinstance(fields, Mapping) or any(isinstance(field, Field) for field in fields)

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
            return self._shard_type(share, self._reader, parser, host)

        return interleave(shares, self.open_shards, open_shard, host)

    def _recipe(self, fused: bool) -> Recipe:
        limit, image_type = self.max_sample_bytes, self.image_type
        if not self._is_declared():
            decoders = (class_decoders(self.classes) if self.classes else {}) | self.decoders
            transforms = self.transform, self.target_transform
            names, is_bare = self._field_names(), isinstance(self.fields, str)
            steps = plain_steps(names, is_bare, decoders, limit, transforms, fused, image_type)
        elif self.target_transform is not None:
            raise ValueError(
                "with declared fields, transform gets the whole sample, so leave out "
                "target_transform"
            )
        elif self.decoders:
            raise ValueError(
                "with declared fields, give fields.File(extension, decode, kind=) in the place of "
                "decoders, so that the transforms know what the value is"
            )
        else:
            steps = declared_steps(
                self.fields, self._classes, limit, self.transform, fused, image_type
            )
        return TarRecipe(steps, self._fingerprint)

    def _fingerprint(self) -> str:
        names = [posixpath.basename(redact(uri).partition("?")[0]) for uri in self.shards]
        order = names, self.open_shards, self._shuffles, self._shuffle_buffer
        return hashlib.blake2b(ascii(order).encode(), digest_size=8).hexdigest()


def _shard_order(count: int, this_pass: Pass) -> Iterable[int]:
    if this_pass.numpy_order:
        return np.random.default_rng(this_pass.seed).permutation(count)
    return permutation(count, this_pass.seed)(np.arange(count))
