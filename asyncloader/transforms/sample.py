"""A sample on its way through consecutive transforms."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from PIL import Image

from asyncloader.collate.tensors import is_tensor
from asyncloader.transforms.boxes import Coordinates, Corners, TorchvisionCoordinates
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.image_types import (
    is_planar,
    is_tv_tensor,
    shared_tensor,
    to_pillow,
    tv_tensors,
)
from asyncloader.transforms.kinds import canvas_size_of, find_kinds, has_channels_last
from asyncloader.transforms.marks import Boxes, Mask
from asyncloader.transforms.masks import MaskCanvas, PaletteCanvas
from asyncloader.transforms.normalization import channels_last
from asyncloader.transforms.paths import Path, describe, replaced, value_at

Field = Canvas | Coordinates
"""An image, clip, mask or set of boxes. Each has `size`, `crop`, `resample`, `flip` and `pad`."""

_CONVERTED_MODES = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB", "HSV": "RGB", "RGBX": "RGB"}


@dataclass(slots=True)
class Sample:
    """A value as it was given, and the fields that will replace parts of it."""

    value: Any
    images: dict[Path, Canvas]
    masks: dict[Path, MaskCanvas] = field(default_factory=dict)
    boxes: dict[Path, Coordinates] = field(default_factory=dict)
    box_labels: Sequence[Any] = ()
    """The keys of `value` that a dataset declared to hold one entry for each box."""

    @classmethod
    def of(cls, value: Any, floats_planar: bool) -> Self:
        """Tell the kinds from the values' types."""
        if type(value) is np.ndarray:
            return cls(value, {(): to_canvas(value, floats_planar)})
        images, masks, boxes, _ = find_kinds(value, floats_planar)
        if not (images or masks or boxes):
            raise TypeError(
                "expected an image as an array, Pillow image or tensor, or a tuple, list or dict "
                f"with one, not {type(value).__name__}"
            )
        sample = cls(value, {path: to_canvas(images[path], floats_planar) for path in images})
        sample.add(masks, boxes)
        return sample

    def add(self, masks: dict[Path, Any], boxes: dict[Path, Any]) -> None:
        """Add the masks and boxes, which must fit the images."""
        sizes = self.sizes()
        for path, mask in masks.items():
            self.masks[path] = MaskCanvas(np.asarray(mask), has_channels_last(path, mask, sizes))
        sizes = self.sizes()
        for path, values in boxes.items():
            size = canvas_size_of(path, values, sizes)
            ours = isinstance(values, Boxes)
            self.boxes[path] = Corners(values, size) if ours else TorchvisionCoordinates(values)

    def fields(self) -> dict[Path, Field]:
        return {**self.images, **self.masks, **self.boxes}

    def sizes(self) -> list[tuple[int, int]]:
        """The different sizes of the images; without any, those of the masks or the boxes."""
        fields: Iterable[Field] = (self.images or self.masks or self.boxes).values()
        return list(dict.fromkeys([field.size for field in fields]))

    def map(self, function: Callable[[Any], Any]) -> None:
        """Replace each field by a function of its array, with an image's channels last."""
        for path, canvas in self.images.items():
            image = _returned(function, canvas.as_array(), path)
            canvas.restart(to_canvas(image, False) if is_tensor(image) else _as_it_lies(image))
        sizes = self.sizes() if self.images else []
        for path, old in self.masks.items():
            mask = Mask(_returned(function, Mask(old.copy().result()), path))
            if mask.dtype.kind == "f" != old.dtype.kind:
                raise TypeError(f"apply() turned the mask {describe(path)} into {mask.dtype}")
            self.masks[path] = MaskCanvas(np.asarray(mask), has_channels_last(path, mask, sizes))
        sizes = self.sizes()
        for path, coordinates in self.boxes.items():
            boxes = _returned(function, coordinates.as_boxes(), path)
            size = getattr(boxes, "canvas_size", None) or coordinates.size
            follows_image = len(sizes) == 1 and (self.images or self.masks)
            coordinates.replace(Boxes(boxes), sizes[0] if follows_image else size)

    def copy(self) -> Self:
        return type(self)(
            self.value,
            {path: canvas.copy() for path, canvas in self.images.items()},
            {path: canvas.copy() for path, canvas in self.masks.items()},
            {path: boxes.copy() for path, boxes in self.boxes.items()},
            self.box_labels,
        )

    def become_tuple(self, samples: Sequence[Self]) -> None:
        self.value = tuple(sample.value for sample in samples)
        self.images, self.masks, self.boxes, self.box_labels = {}, {}, {}, ()
        for place, sample in enumerate(samples):
            self.images.update({(place, *path): each for path, each in sample.images.items()})
            self.masks.update({(place, *path): each for path, each in sample.masks.items()})
            self.boxes.update({(place, *path): each for path, each in sample.boxes.items()})

    def result(self) -> Any:
        """The value, with each field's result in the type that the field came in."""
        if image := self.images.get(()):
            return _result(image, self.value)
        value, fields = self.value, self.fields()
        return replaced(value, {at: _result(fields[at], value_at(value, at)) for at in fields})


def to_canvas(image: Any, floats_planar: bool) -> Canvas:
    if isinstance(image, Image.Image):
        if image.mode in _CONVERTED_MODES:
            image = image.convert(_CONVERTED_MODES[image.mode])
        pixels = np.atleast_3d(np.asarray(image))
        return (PaletteCanvas if image.mode == "P" else Canvas)(pixels, pixels.shape[-1])
    array = np.asarray(image)
    if array.ndim > 2 and array.size and (is_tensor(image) or is_planar(array, floats_planar)):
        return Canvas(channels_last(array), array.shape[-3], planar=True)
    return _as_it_lies(array)


def _as_it_lies(image: Any) -> Canvas:
    array = np.asarray(image)
    if array.ndim < 2 or not array.size:
        raise ValueError(f"expected an image or a clip, not an array of shape {array.shape}")
    return Canvas(array[..., None], 1) if array.ndim == 2 else Canvas(array, array.shape[-1])


def _returned(function: Callable[[Any], Any], value: Any, path: Path) -> Any:
    if (result := function(value)) is None:
        raise TypeError(f"apply() returned nothing for {describe(path)}")
    return result


def _result(field: Field, like: Any) -> Any:
    if isinstance(field, Corners):
        return field.as_boxes()
    result = field.result()
    if isinstance(field, TorchvisionCoordinates):
        return result
    if isinstance(like, Image.Image):
        if field.planar:
            return result
        image = to_pillow(result)
        if like.mode == "P":
            image.putpalette(like.getpalette() or [])
        return image
    if isinstance(like, Mask):
        return Mask(result)
    is_grey = getattr(like, "ndim", None) == 2 and not isinstance(field, MaskCanvas)
    if is_grey and not field.planar and field.channels == 1:
        result = result[..., 0]
    if is_tv_tensor(like):
        return tv_tensors().wrap(shared_tensor(result), like=like)
    return shared_tensor(result) if is_tensor(like) else result
