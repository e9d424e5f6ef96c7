"""Recipes that load torchvision's own datasets our way, and give the samples that they would."""

import functools
import io
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from asyncloader.collate import default_collate
from asyncloader.collate.nesting import map_leaves
from asyncloader.collate.tensors import as_tensor, is_tensor
from asyncloader.datasets.recipe import Recipe, Steps, WholeBatch, as_list, labelled_steps
from asyncloader.media.images.jpeg import JPEG_START
from asyncloader.media.images.png_chunks import PNG_START
from asyncloader.runtime.replacement import note_slow_step
from asyncloader.runtime.steps import Step, Where
from asyncloader.storage import Reader
from asyncloader.storage.uris import is_remote
from asyncloader.transforms.compose import Compose
from asyncloader.transforms.conversions import Convert, Form
from asyncloader.transforms.image_types import to_pillow
from asyncloader.transforms.pipeline import ImagePipeline
from asyncloader.transforms.replacing import (
    Translation,
    name_of,
    note_slow_steps,
)
from asyncloader.transforms.unmodified import is_shipped, is_unmodified

_CLASSES = ("ImageFolder", "CIFAR10", "CIFAR100", "MNIST", "FashionMNIST")
_PNG_BIT_DEPTH = slice(24, 25)


def torchvision_recipe(dataset: Any, fused: bool) -> Recipe | None:
    """None unless `dataset` is of one of the classes, and loads as that class was made to."""
    library = sys.modules["torchvision"].datasets
    classes = tuple(getattr(library, name) for name in _CLASSES)
    if not isinstance(dataset, classes):
        return None
    if type(dataset) not in classes or not is_unmodified(dataset):
        note_slow_step(f"{type(dataset).__name__}.__getitem__")
    elif isinstance(dataset, library.ImageFolder):
        if _uses_pillow(dataset.loader) and type(dataset.samples) in (list, tuple, np.ndarray):
            return _Folder(dataset, fused)
        note_slow_step(name_of(dataset.loader))
    elif (images := _images_of(dataset, isinstance(dataset, library.MNIST))) is not None:
        return _Arrays(dataset, images, fused)
    return None


def _uses_pillow(loader: Any) -> bool:
    torchvision = sys.modules["torchvision"]
    folder = torchvision.datasets.folder
    is_default = loader is folder.default_loader and torchvision.get_image_backend() == "PIL"
    is_stock = is_shipped(loader) and is_shipped(folder.pil_loader)
    return is_stock and (is_default or loader is folder.pil_loader)


def _images_of(dataset: Any, is_grey: bool) -> Any:
    """A read-only view `(N, H, W, C)` of `data`, unless that has been made something unusual."""
    data = dataset.data
    if is_grey:
        if not (is_tensor(data) and data.is_cpu and data.dtype is sys.modules["torch"].uint8):
            return None
        data = data.numpy()[..., None]
    if not isinstance(data, np.ndarray) or data.dtype != np.uint8:
        return None
    images = np.asarray(data).view()
    images.flags.writeable = False
    return images if images.shape[3:] == (1 if is_grey else 3,) else None


class _TorchvisionRecipe(Recipe):
    """Its fingerprint is empty, like that of any dataset that is not ours.

    A user's step may keep state, or share some with the training step. So if there is one, each
    sample is loaded on demand and in its turn, as under torch.
    """

    def __init__(self, dataset: Any, fused: bool) -> None:
        self._dataset = dataset
        translation = Translation(Form.PILLOW)
        self._rest = None if dataset.transform is None else translation.take(dataset.transform)
        self._has_equals = bool(translation.steps)
        self._target_transform = dataset.target_transform
        note_slow_steps([step for step in (self._rest, self._target_transform) if step is not None])
        self._ends_in_pillow = translation.form is Form.PILLOW
        is_array = self._ends_in_pillow or translation.form is Form.FLOAT_ARRAY
        self._pipeline = ImagePipeline(
            Compose([*translation.steps, *([] if is_array else [Convert(translation.form)])]),
            fused=fused and self._rest is None and not self._ends_in_pillow,
            apply_exif=False,
            max_pixels=Image.MAX_IMAGE_PIXELS,
        )

    def is_plain(self) -> bool:
        return True

    def is_replaced(self) -> bool:
        return self._rest is None and self._target_transform is None

    def stands_in_for_torch(self) -> bool:
        return self._has_equals

    def _labelled(self, own: Sequence[Step]) -> Steps:
        """All of a sample's steps, given those that do what we have equals for."""
        if self.is_replaced():
            return labelled_steps(own, ())
        own = [replace(step, where=Where.ON_DEMAND, owner=self._dataset) for step in own]
        rest, target = self._users_steps(self._rest), self._users_steps(self._target_transform)
        return labelled_steps([*own, *rest], target)

    def _users_steps(self, function: Callable[[Any], Any] | None) -> Steps:
        if function is None:
            return ()
        return (Step(function, Where.ON_DEMAND, foreign=True, owner=self._dataset),)


class _Folder(_TorchvisionRecipe):
    def __init__(self, dataset: Any, fused: bool) -> None:
        super().__init__(dataset, fused)
        self._samples = dataset.samples
        self._reader = reader = Reader()
        if self._ends_in_pillow:
            later = self._pipeline.steps(self._to_pillow)
        else:
            later = self._pipeline.file_steps(self._transformed)
        read = Step(reader.read_local, Where.CPU, for_many=reader.read_many_local)
        self.steps = self._overlapped = self._labelled([read, *later])
        if self.is_replaced():
            self._overlapped = self._labelled([Step(reader.read, Where.IO_LOOP), *later])

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        pairs = map(self._samples.__getitem__, as_list(indices))
        return [[path, label] for path, label in pairs]

    def steps_for(self, items: Sequence[Any]) -> Steps:
        is_slow = self._reader.must_await(()) and not any(is_remote(path) for path, _ in items)
        return self._overlapped if is_slow else self.steps

    def concurrency(self) -> int:
        return self._reader.concurrency()

    def describe(self, index: Any) -> str:
        try:
            return str(self._samples[index][0])
        except (IndexError, TypeError):
            return ""

    def _transformed(self, data: Any) -> Any:
        """Pillow gets the files that it decodes otherwise than we do, and those that we refuse."""
        if isinstance(data, np.ndarray):
            return self._pipeline.from_file(data)
        is_8_bit_png = data.startswith(PNG_START) and data[_PNG_BIT_DEPTH] == b"\x08"
        if data.startswith(JPEG_START) or is_8_bit_png:
            try:
                return self._pipeline.from_bytes(data)
            except ValueError:
                pass
        return self._pipeline.from_array(np.array(_opened(data).convert("RGB")))

    def _to_pillow(self, data: bytes) -> Image.Image:
        if not self._pipeline.leading.steps:
            return _opened(data).convert("RGB")
        image = to_pillow(self._transformed(data))
        image.info = _opened(data).info  # the next step may look for EXIF or a colour profile
        image.info.pop("transparency", None)
        return image


def _opened(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data))


class _Arrays(_TorchvisionRecipe):
    def __init__(self, dataset: Any, images: Any, fused: bool) -> None:
        super().__init__(dataset, fused)
        self._images, self._labels = images, dataset.targets
        self._has_int_labels = images.shape[-1] == 1  # MNIST converts them, and CIFAR does not
        if self._has_int_labels and is_tensor(self._labels) and self._labels.is_cpu:
            self._labels = self._labels.numpy(force=True)  # many times as quick to index
        self.steps = self._labelled(self._pipeline.steps(self._image))
        self._whole: Steps = ()
        transform = self._pipeline.batchwise
        if fused and self.is_replaced() and self._pipeline.later and transform:
            self._whole = (Step(functools.partial(self._batch, transform), Where.CPU),)

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        indices = as_list(indices)
        return list(map(list, zip(indices, self._labels_at(indices), strict=True)))

    def plan_whole(self, indices: Sequence[Any]) -> WholeBatch | None:
        return WholeBatch(as_list(indices), self._whole, collates=True) if self._whole else None

    def _labels_at(self, indices: Sequence[Any]) -> list[Any]:
        labels = map(self._labels.__getitem__, indices)
        return list(map(int, labels) if self._has_int_labels else labels)

    def _image(self, index: Any) -> Any:
        image = self._pipeline.from_array(self._images[operator.index(index)])
        return to_pillow(image) if self._ends_in_pillow else image

    def _batch(self, transform: Callable[[Any], Any], indices: Sequence[Any]) -> Any:
        images = transform(self._images.take(indices, axis=0))
        return map_leaves(as_tensor, (images, default_collate(self._labels_at(indices))))
