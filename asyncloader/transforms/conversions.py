"""Giving a sample the types that other libraries' steps take, and giving it ours back."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from PIL import Image

from asyncloader.collate.tensors import is_tensor
from asyncloader.runtime.deferred import Deferred
from asyncloader.transforms.image_types import (
    ImageType,
    as_image_type,
    is_tv_tensor,
    shared_tensor,
    size_of,
    to_array,
    to_pillow,
    to_tensor,
    tv_tensors,
)
from asyncloader.transforms.kinds import Found, canvas_size_of, find_kinds, has_channels_last
from asyncloader.transforms.marks import Boxes, Mask
from asyncloader.transforms.normalization import channels_first
from asyncloader.transforms.paths import Path, replaced, walk


class Form(enum.Enum):
    """The type that an image has at some point in a chain. An `IMAGE` is a `tv_tensors.Image`."""

    ARRAY = enum.auto()
    FLOAT_ARRAY = enum.auto()
    PILLOW = enum.auto()
    BYTE_TENSOR = enum.auto()
    FLOAT_TENSOR = enum.auto()
    BYTE_IMAGE = enum.auto()
    FLOAT_IMAGE = enum.auto()

    @property
    def is_float(self) -> bool:
        return self in (Form.FLOAT_ARRAY, Form.FLOAT_TENSOR, Form.FLOAT_IMAGE)


class Convert:
    """Gives the result of our transforms the type that torchvision's would have given it."""

    def __init__(self, form: Form) -> None:
        self.form = form

    def __call__(self, image: Any) -> Any:
        if isinstance(image, Deferred):
            return _DeferredTensor(image)
        if self.form is Form.PILLOW:
            return to_pillow(image)
        is_plain = self.form is Form.FLOAT_TENSOR or self.form is Form.BYTE_TENSOR
        tensor = to_tensor(image)
        if not tensor.is_contiguous():  # most of torchvision's are, and a step may call `view`
            tensor = shared_tensor(np.ascontiguousarray(tensor.numpy()))
        return tensor if is_plain else tv_tensors().Image(tensor)


class _DeferredTensor(Deferred):
    __slots__ = ("_array",)

    is_tensor = True

    def __init__(self, array: Deferred) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    @classmethod
    def stack(cls, items: Sequence[Self]) -> Any:
        return items[0]._array.stack([item._array for item in items])

    def compute(self) -> Any:
        return shared_tensor(self._array.compute())


class Conversions:
    """Converts for one chain of steps, and remembers what there is to undo at its end."""

    def __init__(self, box_labels: Sequence[Any] = ()) -> None:
        self.box_labels = box_labels
        """The keys that a dataset declared to hold one entry for each box."""
        self.converted_images = False
        self.converted_marks = False

    def to_image_type(self, image_type: ImageType, sample: Any) -> Any:
        images = find_kinds(sample).images
        if image_type == "pil" and not all(isinstance(it, Image.Image) for it in images.values()):
            self.converted_images = True
        return replaced(sample, {at: as_image_type(images[at], image_type) for at in images})

    def for_torchvision(self, convert: Callable[[Any], Any], sample: Any) -> Any:
        """Image arrays go through `convert`, and masks and boxes become `tv_tensors`."""
        if type(sample) is np.ndarray:
            return self._image(convert, sample) if sample.ndim > 1 else sample
        found = find_kinds(sample, for_v2=True)
        changes = self._tv_tensors(found)
        for path, image in found.images.items():
            is_array = isinstance(image, np.ndarray)
            if is_array:
                changes[path] = image = self._image(convert, image)
            # Of several plain tensors, v2 transforms only the first.
            if path and (is_array or len(found.images) > 1):
                changes[path] = _declared_image(image)
        return replaced(sample, changes)

    def undo(self, sample: Any) -> Any:
        """Pillow images become arrays again, and so do the masks and boxes beside arrays."""
        if not (self.converted_images or self.converted_marks):
            return sample
        values = dict(walk(sample))
        changes = {}
        if self.converted_images:
            changes = {at: to_array(it) for at, it in values.items() if isinstance(it, Image.Image)}
        if self.converted_marks:
            marked = {at: _marked(it) for at, it in values.items() if is_tensor(it)}
            if all(value is not None for value in marked.values()):
                changes |= marked
        return replaced(sample, changes)

    def _image(self, convert: Callable[[Any], Any], array: Any) -> Any:
        self.converted_images = True
        return convert(array)

    def _tv_tensors(self, found: Found) -> dict[Path, Any]:
        masks = {at: mask for at, mask in found.masks.items() if isinstance(mask, Mask)}
        boxes = {at: each for at, each in found.boxes.items() if isinstance(each, Boxes)}
        if not (masks or boxes):
            return {}
        self.converted_marks = True
        sizes = {size_of(image) for image in found.images.values()}
        changes = {}
        for path, mask in masks.items():
            planes = channels_first(mask) if has_channels_last(path, mask, sizes) else mask
            changes[path] = tv_tensors().Mask(shared_tensor(np.asarray(planes)))
        sizes = sizes or {size_of(mask) for mask in changes.values()}
        for path, corners in boxes.items():
            changes[path] = tv_tensors().BoundingBoxes(
                shared_tensor(np.asarray(corners)),
                format="XYXY",
                canvas_size=canvas_size_of(path, corners, sizes),
            )
        return changes


def _declared_image(image: Any) -> Any:
    if not is_tensor(image) or is_tv_tensor(image):
        return image
    return tv_tensors().Video(image) if image.ndim > 3 else tv_tensors().Image(image)


def _marked(tensor: Any) -> Any:
    """A mask or boxes as an array; None for any other tensor."""
    if is_tv_tensor(tensor, "Mask"):
        return Mask(tensor)
    if not is_tv_tensor(tensor, "BoundingBoxes"):
        return None
    if tensor.format.name == "XYXY":
        return Boxes(tensor, canvas_size=tensor.canvas_size)
    return np.asarray(tensor)
