"""Images in one folder for each class."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from asyncloader.datasets.tables.contents import Contents, FieldFiles, IndexContents
from asyncloader.datasets.tables.decoding import Transform
from asyncloader.datasets.tables.folder_listing import (
    FolderListing,
    checked_classes,
    has_image_extension,
    unlisted_classes,
)
from asyncloader.datasets.tables.pairs import PairDataset
from asyncloader.datasets.tables.recipe import Part
from asyncloader.fields import Field, Image
from asyncloader.index import Index
from asyncloader.index.index import listed_names
from asyncloader.index.source import absolute
from asyncloader.media.images.decode import MAX_PIXELS
from asyncloader.media.images.formats import IMAGE_EXTENSIONS
from asyncloader.runtime.steps import steps_of
from asyncloader.storage import is_remote, join, open_reader, redact
from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.options import MAX_BYTES, RETRIES, TIMEOUT, Headers
from asyncloader.storage.uris import Location, local_path
from asyncloader.transforms.compose import steps_for_any_value
from asyncloader.transforms.image_types import ImageType


class ImageFolder(PairDataset):
    """`(image, class number)` for each image under `root/<class>/`, in torchvision's order.

    Hidden files and folders are skipped. `classes` lists the class names, and `class_to_idx` maps
    each to its number.

    Args:
        root: A folder on a disk or in a bucket, or a zip or tar file, which may also be on a web
            server.
        transform: Applied to the image. It may be async.
        target_transform: Applied to the class number. It may be async.
        loader: A function from a path to an image, which replaces reading and decoding. It may be
            async, and cannot be combined with `cache`.
        is_valid_file: A function that chooses files by their paths. By default, every file with an
            image's extension is a sample.
        allow_empty: Accept a class that has no images.
        classes: The class names in order, so that all splits number them alike.

    The remaining arguments are those of `decode_image` and `TableDataset`.
    """

    def __init__(
        self,
        root: Location,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        classes: Iterable[str] | None = None,
        image_type: ImageType | None = None,
        mode: str = "RGB",
        apply_exif: bool = True,
        max_pixels: int | None = MAX_PIXELS,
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
        if loader is not None and cache is not None:
            raise ValueError("cache has no effect on what a loader reads; pass one or the other")
        image = Image(0, mode, apply_exif=apply_exif, max_pixels=max_pixels)
        self.root = os.path.expanduser(local_path(root)) if isinstance(root, str) else root
        self.loader = loader
        self.extensions = None if is_valid_file else IMAGE_EXTENSIONS
        reader = open_reader(
            root,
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
        self._given_classes = None if classes is None else checked_classes(classes)
        self._listing: FolderListing | None = FolderListing(self.root, reader)
        self.reader = reader
        names, self.class_to_idx = self.find_classes(self.root)
        if self._given_classes is not None and names != self._given_classes:
            raise ValueError("classes= contradicts the subclass's find_classes; use one of them")
        index = self._build_index(self._listing, is_valid_file, allow_empty)
        index.classes = names
        self._listing = None  # it may hold every name in a bucket
        super().__init__(index, image, reader, transform, target_transform, image_type)

    def find_classes(self, directory: Location) -> tuple[list[str], dict[str, int]]:
        """The class names and their numbers. Override it to choose or renumber classes."""
        listing = self._listing
        if listing is None or listing.root != directory:
            listing = FolderListing(directory, self.reader)
        classes = listing.classes if self._given_classes is None else self._given_classes
        if unlisted := unlisted_classes(listing.classes, classes):
            raise ValueError(
                f"the folder {unlisted[0]!r} in {redact(directory)} is not among the "
                f"{len(classes):,} classes; add it to classes=, or override find_classes"
            )
        if self._given_classes is None and (wrapper := listing.wrapper()):
            raise ValueError(
                f"all of {redact(directory)} is in the one folder {wrapper!r}; pass "
                f"{redact(join(directory, wrapper))!r}, or classes=[{wrapper!r}] if that is a class"
            )
        if not listing.classes:
            raise FileNotFoundError(
                f"{redact(directory)} has no class folders; images belong in root/<class>/"
            )
        return classes, {name: number for number, name in enumerate(classes)}

    @functools.cached_property
    def samples(self) -> list[tuple[str, int]]:
        """`(path, class number)` pairs, made on first use. The loader follows changes to them."""
        paths = self.index.names(np.arange(len(self.index)))
        return list(zip((join(self.root, path) for path in paths), self.targets, strict=True))

    @property
    def imgs(self) -> list[tuple[str, int]]:
        """Another name for `samples`, as in torchvision."""
        return self.samples

    @imgs.setter
    def imgs(self, samples: list[tuple[str, int]]) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return len(vars(self).get("samples", self.index))

    def _details(self) -> dict[str, Any]:
        return {"root": redact(self.root)} | super()._details()

    def _present_contents(self) -> Contents:
        if "samples" not in vars(self):
            return self._contents
        listed = _ListedIndex(self.samples, self.index)
        return IndexContents(listed, self._contents.fields[0], self.reader)

    def _file_part(self, field: Field, data: FieldFiles, fused: bool) -> Part:
        if self.loader is None:
            return super()._file_part(field, data, fused)
        transform = steps_for_any_value(self.transform, self.image_type)
        return Part(data.files.locate, (*steps_of(self.loader), *transform))

    def _build_index(
        self, listing: FolderListing, is_valid_file: Callable[[str], bool] | None, allow_empty: bool
    ) -> Index:
        names: list[str] = []
        counts = {}
        for name in sorted(self.class_to_idx):
            paths = listing.files_of(name, self.class_to_idx)
            if is_valid_file:
                found = [path for path in paths if is_valid_file(join(self.root, path))]
            else:
                found = list(filter(has_image_extension, paths))
            names += found
            counts[name] = len(found)
        may_lack_some = allow_empty or (self._given_classes is not None and names)
        if not may_lack_some and (empty := [name for name, count in counts.items() if not count]):
            raise FileNotFoundError(
                f"found no valid file for the classes {', '.join(empty)} in {redact(self.root)}; "
                + (f"the extensions are {' '.join(IMAGE_EXTENSIONS)}; " if self.extensions else "")
                + "allow_empty=True accepts that"
            )
        labels = np.repeat([self.class_to_idx[name] for name in counts], list(counts.values()))
        return Index(
            listed_names(names), absolute(self.root), labels, local=not is_remote(self.root)
        )


class _ListedIndex(Index):
    """The `samples` list, which programs written for torchvision filter and relabel."""

    def __init__(self, samples: list[tuple[str, int]], original: Index) -> None:
        super().__init__(original.paths, os.getcwd(), original.labels, local=original.local)
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def names(self, rows: Any) -> list[str]:
        return [os.fspath(self._samples[row][0]) for row in rows.tolist()]

    def targets(self, rows: Any) -> list[Any]:
        return [self._samples[row][1] for row in rows.tolist()]
