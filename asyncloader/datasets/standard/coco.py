"""Images with annotations in COCO's format."""

import functools
import importlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from asyncloader.datasets.recipe import Extended, Recipe, Steps
from asyncloader.datasets.standard.coco_annotations import CocoAnnotations
from asyncloader.datasets.tables.files import Location, Transform
from asyncloader.datasets.tables.images import ImageDataset, take_decoding
from asyncloader.index import Cells, Index, IndexFile
from asyncloader.index.cells import Places
from asyncloader.index.paths import index_of_column
from asyncloader.index.source import absolute
from asyncloader.runtime.steps import Step, Where
from asyncloader.storage import open_reader
from asyncloader.transforms.compose import Chain, as_steps
from asyncloader.transforms.image_types import ImageType


class CocoDetection(ImageDataset):
    """`(image, annotations)` for each image, in the order of `ids`.

    Args:
        root: The images' folder: a path, a URL or a bucket URI.
        annFile: The JSON annotation file, likewise.
        transform: Applied to the image.
        target_transform: Applied to the list of annotations.
        transforms: Instead of those two, a function from both to both.
        image_type: What `transform` or `transforms` gets its images as: "numpy", "pil" or "tensor".
        **options: Those of `CsvImageDataset` for images, the cache and reading.

    `classes` maps each `category_id` to its name.
    """

    def __init__(
        self,
        root: Location,
        annFile: Location,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        *,
        image_type: ImageType | None = None,
        **options: Any,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError("pass transforms, or transform and target_transform, but not both")
        # COCO's coordinates are those of the stored pixels, so turning them would misplace boxes.
        decoding = {"apply_exif": False} | take_decoding(options)
        self.root = absolute(root)
        self.transforms = transforms
        reader = open_reader(root, annFile, **options)
        self._file = IndexFile(absolute(annFile), reader, unit="image")
        with self._file.open() as file:
            self._annotations = CocoAnnotations(file.read(), self._file.place())
        self.ids = self._annotations.ids
        index = self._index()
        super().__init__(
            index,
            transform,
            target_transform,
            reader=reader,
            decoding=decoding,
            image_type=image_type,
        )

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
