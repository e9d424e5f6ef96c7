"""Images in one folder for each class."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from asyncloader.datasets.recipe import Recipe, Steps
from asyncloader.datasets.tables.files import FileRecipe, Location, Transform
from asyncloader.datasets.tables.folder_listing import (
    FolderListing,
    checked_classes,
    has_image_extension,
    unlisted_classes,
)
from asyncloader.datasets.tables.images import ImageDataset, take_decoding
from asyncloader.index import Index
from asyncloader.index.index import listed_names
from asyncloader.index.source import absolute
from asyncloader.media.images.formats import IMAGE_EXTENSIONS
from asyncloader.runtime.steps import steps_of
from asyncloader.storage import is_remote, join, open_reader, redact
from asyncloader.transforms.compose import steps_for_any_value
from asyncloader.transforms.image_types import ImageType


class ImageFolder(ImageDataset):
    """`(image, class number)` for each image under `root/<class>/`, in torchvision's order.

    Hidden files and folders are passed over.

    Args:
        root: A folder, or a prefix at s3://, gs:// or az://.
        transform: Applied to the image. May be async.
        target_transform: Applied to the class number. May be async.
        loader: Takes the place of reading and decoding: it is given the path, and may be async.
        is_valid_file: Chooses the files by path, in the place of their extensions.
        allow_empty: Accept a class that has no images.
        classes: The classes' names in order, so that all splits number them alike.
        image_type: What `transform` gets its images as: "numpy", "pil" or "tensor".
        cache: A folder for remote bytes and decoded pixels.
        **options: As for `CsvImageDataset`, without those of the index.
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
        cache: Location | None = None,
        **options: Any,
    ) -> None:
        if loader is not None and cache is not None:
            raise ValueError("cache has no effect on what a loader reads; pass one or the other")
        decoding = take_decoding(options)
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.loader = loader
        self.extensions = None if is_valid_file else IMAGE_EXTENSIONS
        reader = open_reader(root, cache=cache, **options)
        self._given_classes = None if classes is None else checked_classes(classes)
        self._listing: FolderListing | None = FolderListing(self.root, reader)
        self.reader = reader
        names, self.class_to_idx = self.find_classes(self.root)
        if self._given_classes is not None and names != self._given_classes:
            raise ValueError("classes= contradicts the subclass's find_classes; use one of them")
        index = self._build_index(self._listing, is_valid_file, allow_empty)
        index.classes = names
        self._listing = None  # it may hold every name in a bucket
        super().__init__(
            index,
            transform,
            target_transform,
            reader=reader,
            decoding=decoding,
            image_type=image_type,
        )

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
        return self.samples

    @imgs.setter
    def imgs(self, samples: list[tuple[str, int]]) -> None:
        self.samples = samples

    @functools.cached_property
    def targets(self) -> list[int]:
        return self.index.targets(np.arange(len(self.index)))

    def __len__(self) -> int:
        return len(vars(self).get("samples", self.index))

    def _recipe(self, fused: bool) -> Recipe:
        recipe = super()._recipe(fused) if self.loader is None else _LoaderRecipe(self, self.loader)
        if "samples" in vars(self):
            assert isinstance(recipe, FileRecipe)
            recipe.index = _ListedIndex(self.samples, self.index)
        return recipe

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
        super().__init__(original.paths, os.getcwd(), local=original.local)
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def names(self, rows: Any) -> list[str]:
        return [os.fspath(self._samples[row][0]) for row in rows.tolist()]

    def targets(self, rows: Any) -> list[Any]:
        return [self._samples[row][1] for row in rows.tolist()]


class _LoaderRecipe(FileRecipe):
    def __init__(self, dataset: ImageFolder, loader: Callable[[str], Any]) -> None:
        transform = steps_for_any_value(dataset.transform, dataset.image_type)
        super().__init__(dataset, (*steps_of(loader), *transform))

    def local_steps(self) -> Steps:
        return ()

    def must_overlap(self, uris: Sequence[str]) -> bool:
        return False
