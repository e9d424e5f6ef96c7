"""Coordinates that follow their image through crops, resizes, flips, padding and warps."""

import copy
import importlib
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asyncloader.runtime.torch import imported_torch
from asyncloader.transforms.affine import Affine
from asyncloader.transforms.canvas import Fill, Padding, PaddingMode
from asyncloader.transforms.image_types import is_tv_tensor, shared_tensor, tv_tensors
from asyncloader.transforms.marks import Boxes
from asyncloader.transforms.resample import Box, InterpolationMode


class Corners:
    """Boxes as an array `(N, 4)`, with the geometry of a `Canvas`. It is never written to."""

    is_boxes = True

    def __init__(self, boxes: NDArray[Any], size: tuple[int, int]) -> None:
        self._values = np.asarray(boxes, None if boxes.dtype.kind == "f" else np.float32)
        self.size = size

    def copy(self) -> Self:
        return copy.copy(self)

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self._clamp(self._values - self._twice(left, top), (height, width))

    def resample(self, box: Box, size: tuple[int, int], interpolation: InterpolationMode) -> None:
        top, left, height, width = box
        scale = self._twice(size[1] / width, size[0] / height)
        self._clamp((self._values - self._twice(left, top)) * scale, size)

    def flip(self, horizontally: bool) -> None:
        start = 0 if horizontally else 1
        values = self._values.copy()
        values[:, start::2] = self.size[1 - start] - self._values[:, start + 2 :: -2]
        self._values = values

    def pad(self, padding: Padding, fill: Fill, mode: PaddingMode) -> None:
        if mode != "constant":
            raise ValueError(f"padding_mode={mode!r} would repeat objects without their boxes")
        left, top, right, bottom = padding
        self.crop(-top, -left, top + self.size[0] + bottom, left + self.size[1] + right)

    def warp(self, affine: Affine) -> None:
        """Each box becomes the upright one around its four moved corners."""
        x, y = affine.moved(self._values[:, [0, 0, 2, 2]], self._values[:, [1, 3, 1, 3]])
        self._clamp(np.stack([x.min(1), y.min(1), x.max(1), y.max(1)], axis=1), affine.size)

    def sanitize(self, min_size: float, min_area: float) -> NDArray[np.bool_]:
        """Drop the boxes that are too small or reach outside, and tell which were kept."""
        values = self._values
        sides = values[:, 2:] - values[:, :2]
        inside = (values >= 0) & (values <= self._twice(*self.size[::-1]))
        kept: NDArray[np.bool_] = (
            (sides >= min_size).all(axis=1) & (sides.prod(axis=1) >= min_area) & inside.all(axis=1)
        )
        self._values = values[kept]
        return kept

    def as_boxes(self) -> Boxes:
        return Boxes(self._values.copy(), canvas_size=self.size)

    def replace(self, boxes: Boxes, size: tuple[int, int]) -> None:
        self._values, self.size = np.asarray(boxes), size

    def result(self) -> NDArray[Any]:
        return self._values.copy()

    def _twice(self, x: float, y: float) -> NDArray[Any]:
        return np.array((x, y, x, y), self._values.dtype)

    def _clamp(self, values: NDArray[Any], size: tuple[int, int]) -> None:
        self._values = np.minimum(np.maximum(values, 0), self._twice(size[1], size[0]))
        self.size = size


class TorchvisionCoordinates:
    """torchvision's boxes or key points. Its own functions know each format and clamping mode."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.is_boxes = is_tv_tensor(tensor, "BoundingBoxes")
        self._functional = importlib.import_module("torchvision.transforms.v2.functional")

    @property
    def size(self) -> tuple[int, int]:
        height, width = self._tensor.canvas_size
        return height, width

    def copy(self) -> Self:
        return copy.copy(self)

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self._tensor = self._functional.crop(self._tensor, top, left, height, width)

    def resample(self, box: Box, size: tuple[int, int], interpolation: InterpolationMode) -> None:
        self._tensor = self._functional.resized_crop(self._tensor, *box, list(size))

    def flip(self, horizontally: bool) -> None:
        flip = self._functional.horizontal_flip if horizontally else self._functional.vertical_flip
        self._tensor = flip(self._tensor)

    def pad(self, padding: Padding, fill: Fill, mode: PaddingMode) -> None:
        self._tensor = self._functional.pad(self._tensor, list(padding), padding_mode=mode)

    def warp(self, affine: Affine) -> None:
        size, center, angle, translate, scale, shear = affine
        plain = self._tensor.as_subclass(imported_torch().Tensor)
        tensor = tv_tensors().wrap(plain, like=self._tensor, canvas_size=size)
        self._tensor = self._functional.affine(
            tensor, angle, list(translate), scale, list(shear), center=list(center)
        )

    def sanitize(self, min_size: float, min_area: float) -> NDArray[np.bool_]:
        self._tensor, kept = self._functional.sanitize_bounding_boxes(
            self._tensor, min_size=min_size, min_area=min_area
        )
        return np.asarray(kept)

    def as_boxes(self) -> Boxes:
        if not self.is_boxes or self._tensor.shape[-1] != 4:
            raise TypeError(
                "a Transform of your own takes upright boxes, not rotated ones or key points; "
                "for those, subclass torchvision's v2.Transform"
            )
        corners = self._functional.convert_bounding_box_format(self._tensor, new_format="XYXY")
        return Boxes(np.asarray(corners).copy(), canvas_size=self.size)

    def replace(self, boxes: Boxes, size: tuple[int, int]) -> None:
        like, corners = self._tensor, shared_tensor(np.asarray(boxes))
        values = self._functional.convert_bounding_box_format(corners, "XYXY", like.format)
        self._tensor = tv_tensors().wrap(values.to(like.dtype), like=like, canvas_size=size)

    def result(self) -> Any:
        return self._tensor


Coordinates = Corners | TorchvisionCoordinates
