"""Datasets whose files are images."""

from typing import Any

from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.tables.files import FileDataset, FileRecipe, Transform
from asyncloader.datasets.tables.pixel_cache import CachedImageRecipe
from asyncloader.index import Index
from asyncloader.storage import Reader
from asyncloader.storage.cache import CachedReader
from asyncloader.transforms.image_types import ImageType
from asyncloader.transforms.pipeline import ImagePipeline


class ImageDataset(FileDataset):
    """`decoding` holds the keywords of `decode_image`."""

    def __init__(
        self,
        index: Index,
        transform: Transform | None,
        target_transform: Transform | None,
        *,
        reader: Reader,
        decoding: dict[str, Any],
        image_type: ImageType | None = None,
    ) -> None:
        super().__init__(index, transform, target_transform, reader=reader, image_type=image_type)
        self.decoding = decoding
        self._pipeline(fused=False)  # refuses a wrong mode now

    def _pipeline(self, fused: bool) -> ImagePipeline:
        return ImagePipeline(
            self.transform, fused=fused, image_type=self.image_type, **self.decoding
        )

    def _recipe(self, fused: bool) -> Recipe:
        pipeline = self._pipeline(fused)
        if isinstance(self.reader, CachedReader):
            return CachedImageRecipe(self, pipeline)
        return FileRecipe(self, pipeline.steps(pipeline.from_bytes))


def take_decoding(options: dict[str, Any]) -> dict[str, Any]:
    """Take the keywords of `decode_image` out of a dataset's options."""
    names = ("mode", "apply_exif", "max_pixels")
    return {name: options.pop(name) for name in names if name in options}
