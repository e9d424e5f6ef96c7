"""What the small image datasets share: they are downloaded once, and held in memory."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.datasets.base import ReadyDataset
from asyncloader.datasets.recipe import Recipe
from asyncloader.runtime.awaitables import then
from asyncloader.runtime.indices import checksum
from asyncloader.transforms.image_types import ImageType, check_image_type
from asyncloader.transforms.pipeline import ImagePipeline

Transform = Callable[[Any], Any]


class ArrayImageDataset(ReadyDataset[tuple[Any, Any]]):
    """Images in `data` and their labels in `targets`, either of which may be replaced."""

    classes: list[str]
    data: NDArray[np.uint8]
    targets: NDArray[np.int64]

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        download: bool = False,
        *,
        image_type: ImageType | None = None,
    ) -> None:
        check_image_type(image_type)
        self.root = Path(root).expanduser()
        self.train = train
        self.transform = transform
        self.target_transform = target_transform
        self.image_type = image_type
        if download:
            self.download()
        try:
            self.data, self.targets = self._load()
        except FileNotFoundError as error:
            raise RuntimeError(
                f"{type(self).__name__} not found: there is no {error.filename}; "
                "pass download=True to fetch it"
            ) from None
        except ValueError as error:
            raise RuntimeError(f"{error}; pass download=True to fetch it again") from error

    def download(self) -> None:
        """Fetch the files that are missing or damaged."""
        raise NotImplementedError

    def _load(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        raise NotImplementedError

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.data)

    def _recipe(self, fused: bool) -> Recipe:
        if len(self.data) != len(self.targets):
            raise ValueError(f"data has {len(self.data)} images, but targets {len(self.targets)}")
        images = np.asarray(self.data)
        images = images[..., None] if images.ndim == 3 else images
        pipeline = ImagePipeline(self.transform, fused=fused, image_type=self.image_type)
        recipe = _EachImage(images, self.targets, pipeline, self.target_transform)
        if fused and self.target_transform is None and (batchwise := pipeline.batchwise):
            recipe.bulk = _WholeBatch(images, np.asarray(self.targets), batchwise)
        return recipe


class _EachImage(Recipe):
    def __init__(
        self,
        images: NDArray[np.uint8],
        labels: NDArray[Any],
        pipeline: ImagePipeline,
        target_transform: Transform | None,
    ) -> None:
        self.images = images.view()
        self.images.flags.writeable = False  # so the pipeline copies what it hands on
        self.labels = labels
        self.from_array = pipeline.with_later(pipeline.from_array)
        self.target_transform = target_transform

    def decode(self, raw: int) -> Any:
        return then(self.from_array(self.images[raw]), lambda x: self._label(x, raw))

    def _label(self, image: Any, index: int) -> Any:
        label = self.labels[index]
        label = label.item() if isinstance(label, np.generic) else label
        if self.target_transform is None:
            return image, label
        return then(self.target_transform(label), lambda target: (image, target))

    def fingerprint(self) -> str:
        return str(checksum(self.images[:: len(self.images) // 64 + 1]))


class _WholeBatch(Recipe):
    collates = True

    def __init__(
        self, images: NDArray[np.uint8], labels: NDArray[Any], transform: Transform
    ) -> None:
        self.images = images
        self.labels = labels
        self.transform = transform

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        return [indices]

    def decode(self, raw: Sequence[int]) -> tuple[Any, Any]:
        return self.transform(self.images.take(raw, axis=0)), self.labels.take(raw, axis=0)
