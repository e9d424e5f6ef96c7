"""Images with annotations in COCO's format."""

import functools
import importlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from asyncloader.datasets.recipe import Extended, Recipe, Steps
from asyncloader.datasets.standard.coco_annotations import CocoAnnotations
from asyncloader.datasets.standard.coco_fields import annotation_field
from asyncloader.datasets.tables.contents import Contents
from asyncloader.datasets.tables.dataset import TableDataset
from asyncloader.datasets.tables.decoding import Transform
from asyncloader.datasets.tables.pairs import PairDataset
from asyncloader.fields import Image
from asyncloader.index import Cells, Index, IndexFile
from asyncloader.index.cells import Places
from asyncloader.index.paths import index_of_column
from asyncloader.index.source import absolute
from asyncloader.media.images.decode import MAX_PIXELS
from asyncloader.runtime.steps import Step, Where
from asyncloader.storage import open_reader
from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.options import MAX_BYTES, RETRIES, TIMEOUT, Headers
from asyncloader.storage.uris import Location
from asyncloader.transforms.compose import Chain, as_steps
from asyncloader.transforms.image_types import ImageType


class CocoDetection(PairDataset):
    """`(image, annotations)` for each image in a COCO annotation file.

    `ids` lists the images' ids in the samples' order, and `classes` maps each `category_id` to its
    name.

    Args:
        root: The images' folder: a path, a URL or a bucket URI.
        annFile: The JSON annotation file: a path, a URL or a bucket URI.
        transform: Applied to the image.
        target_transform: Applied to the list of annotations.
        transforms: Instead of those two, a function that takes and returns both.
        target_keys: Any of `"boxes"`, `"labels"`, `"masks"`, `"area"`, `"iscrowd"` and
            `"image_id"`. A sample is then a dict of `"image"` and these, and `transform` is applied
            to all of it, as in a `TableDataset`.
        apply_exif: Turn photos upright. It is off, since COCO's annotations refer to the stored
            pixels.

    The remaining arguments are those of `decode_image` and `TableDataset`.
    """

    def __init__(
        self,
        root: Location,
        annFile: Location,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        *,
        target_keys: Sequence[str] | None = None,
        image_type: ImageType | None = None,
        mode: str = "RGB",
        apply_exif: bool = False,  # COCO's coordinates are those of the stored pixels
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
        if isinstance(target_keys, str | set | frozenset):
            raise TypeError(f"target_keys must be a list of names, not {target_keys!r}")
        image = Image("file_name", mode, apply_exif=apply_exif, max_pixels=max_pixels)
        self.root = absolute(root)
        self.transforms = transforms
        reader = open_reader(
            root,
            annFile,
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
        self._file = IndexFile(absolute(annFile), reader, unit="image")
        with self._file.open() as file:
            self._annotations = CocoAnnotations(file.read(), self._file.place())
        self.ids = self._annotations.ids
        super().__init__(self._index(), image, reader, transform, target_transform, image_type)
        if target_keys is not None:
            self._declare(image, target_keys)
        self._check_transforms()

    def _declare(self, image: Image, target_keys: Sequence[str]) -> None:
        targets = {key: annotation_field(key, self._annotations) for key in target_keys}
        self._form = {"image": image} | {key: field for key, (field, _) in targets.items()}
        data = {"image": self._contents.data[0]} | {key: v for key, (_, v) in targets.items()}
        self._contents = Contents(len(self.ids), self._form, data)

    def _check_transforms(self) -> None:
        if self._form and (self.transforms is not None or self.target_transform is not None):
            raise ValueError("with target_keys, transform gets the whole sample; pass only that")
        separate = self.transform is not None or self.target_transform is not None
        if self.transforms is not None and separate:
            raise ValueError("pass transforms, or transform and target_transform, but not both")

    @functools.cached_property
    def targets(self) -> list[Any]:
        raise AttributeError("a COCO image has no single label; its annotations are in .coco")

    def with_transform(self, transform: Callable[..., Any] | None) -> Self:
        """A copy with another transform, in the place of `transforms` if that was given."""
        return self._with("transform" if self.transforms is None else "transforms", transform)

    def _details(self) -> dict[str, Any]:
        return {"annFile": self._file.place(), **super()._details(), "transforms": self.transforms}

    def _index(self) -> Index:
        """A row's label is its own number, under which its annotations are found."""
        names = Cells([self._annotations.file_names], Places([self._file], [np.array(self.ids)]))
        index = index_of_column(names, self.root)
        index.labels, index.classes = np.arange(len(self.ids)), self._annotations.categories
        index.places = None  # an error in loading is the image's, and not the annotation file's
        return index

    @functools.cached_property
    def coco(self) -> Any:
        """The annotations as a `pycocotools.coco.COCO`, for evaluation. Needs pycocotools."""
        coco = importlib.import_module("pycocotools.coco").COCO()
        with self._file.open() as file:
            coco.dataset = json.load(file)
        coco.createIndex()
        return coco

    def _target(self, row: int) -> list[Any]:
        return self._annotations.of(row)

    def _target_steps(self) -> Steps:
        return Step(self._target, Where.CPU), *super()._target_steps()

    def _recipe(self, fused: bool) -> Recipe:
        self._check_transforms()
        if self._form:
            return TableDataset._recipe(self, fused)
        if self.transforms is None:
            return super()._recipe(fused)
        joint = Chain([self.transforms], self.image_type, unpack=True)
        return Extended(super()._recipe(fused=False), as_steps(joint.stages))


class CocoCaptions(CocoDetection):
    """`(image, captions)` for each image. The arguments are those of `CocoDetection`."""

    def _target(self, row: int) -> list[str]:
        try:
            return [annotation["caption"] for annotation in super()._target(row)]
        except KeyError:
            raise self._file.error(self.ids[row], "an annotation has no caption") from None
