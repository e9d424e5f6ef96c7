"""What the small image datasets share: they are downloaded once, and held in memory."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.collate.tensors import as_tensor
from asyncloader.datasets.base import ReadyDataset
from asyncloader.datasets.recipe import Recipe, Steps, WholeBatch, as_list, labelled_steps
from asyncloader.runtime.indices import checksum
from asyncloader.runtime.steps import Step, Where, steps_of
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
        """The label of each name in `classes`."""
        return {name: label for label, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.data)

    def _details(self) -> dict[str, Any]:
        return ({} if self.train else {"train": False}) | super()._details()

    def _recipe(self, fused: bool) -> Recipe:
        if len(self.data) != len(self.targets):
            raise ValueError(f"data has {len(self.data)} images, but targets {len(self.targets)}")
        images = np.asarray(self.data)
        images = images[..., None] if images.ndim == 3 else images
        is_usual = images.dtype == np.uint8 and images.shape[3:] in ((1,), (3,))
        pipeline = ImagePipeline(
            self.transform,
            fused=fused,
            image_type=self.image_type,
            holds="image" if is_usual else "anything",
        )
        return _Images(images, self.targets, pipeline, self.target_transform, fused)


class _Images(Recipe):
    def __init__(
        self,
        images: NDArray[np.uint8],
        labels: NDArray[Any],
        pipeline: ImagePipeline,
        target_transform: Transform | None,
        fused: bool,
    ) -> None:
        self._images = images.view()
        self._images.flags.writeable = False  # so the pipeline copies what it hands on
        self._labels = labels
        self._pipeline = pipeline
        self.steps = labelled_steps(pipeline.steps(self._image), steps_of(target_transform))
        self._whole: Steps = ()
        if fused and target_transform is None and (transform := pipeline.batchwise):
            gather = functools.partial(_gather, images, np.asarray(labels), transform)
            # What follows our transforms here is torchvision's type, which the labels take too.
            ending = (Step(_as_tensors, Where.INLINE),) if pipeline.later else ()
            self._whole = (Step(gather, Where.CPU), *ending)

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        pairs = ((index, self._labels[index]) for index in as_list(indices))
        return [[i, label.item() if isinstance(label, np.generic) else label] for i, label in pairs]

    def plan_whole(self, indices: Sequence[Any]) -> WholeBatch | None:
        return WholeBatch(indices, self._whole, collates=True) if self._whole else None

    def fingerprint(self) -> str:
        return str(checksum(self._images[:: len(self._images) // 64 + 1]))

    def _image(self, index: int) -> Any:
        return self._pipeline.from_array(self._images[index])


def _as_tensors(batch: tuple[Any, Any]) -> tuple[Any, ...]:
    return tuple(map(as_tensor, batch))


def _gather(
    images: NDArray[np.uint8], labels: NDArray[Any], transform: Transform, indices: Sequence[int]
) -> tuple[Any, Any]:
    return transform(images.take(indices, axis=0)), labels.take(indices, axis=0)
