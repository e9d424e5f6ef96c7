"""Telling a sample's images, masks and boxes from its other values."""

import enum
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from asyncloader.collate.tensors import is_tensor
from asyncloader.transforms.image_types import MOST_CHANNELS, is_tv_tensor, size_of
from asyncloader.transforms.marks import Boxes, Marked, Mask
from asyncloader.transforms.paths import Path, describe, walk

Sizes = Collection[tuple[int, int]]


class Kind(enum.Enum):
    """What a value is to the transforms."""

    IMAGE = enum.auto()
    """An image or a clip."""

    MASK = enum.auto()
    BOXES = enum.auto()

    BOX_LABELS = enum.auto()
    """One entry for each box, which is dropped with its box."""

    OTHER = enum.auto()


class Found(NamedTuple):
    images: dict[Path, Any]
    masks: dict[Path, Any]
    boxes: dict[Path, Any]
    """With torchvision's key points."""

    others: dict[Path, Any]
    """The remaining arrays and tensors."""


def find_kinds(sample: Any, floats_planar: bool = True, *, for_v2: bool = False) -> Found:
    """Sort a sample's arrays, tensors and Pillow images.

    With `for_v2`, a plain tensor beside an image is left alone, as v2's callers expect, unless it
    is like that image in type, dtype and channels.
    """
    found = Found({}, {}, {}, {})
    unmarked: dict[Path, Any] = {}
    for path, value in walk(sample):
        if isinstance(value, Image.Image):
            found.images[path] = value
        elif isinstance(value, np.ndarray) or is_tensor(value):
            _group_of(value, found, unmarked)[path] = value
    if not unmarked:
        return found
    if not found.images:
        path = max(unmarked, key=lambda path: unmarked[path].ndim > 2)
        found.images[path] = unmarked.pop(path)
    first = next(iter(found.images.values()))
    for path, value in unmarked.items():
        if for_v2 and is_tensor(value):
            is_image = _is_like(value, first) and value.shape[-3:-2] == first.shape[-3:-2]
        else:
            is_image = _is_another_image(path, value, first, floats_planar)
        (found.images if is_image else found.others)[path] = value
    return found


def _group_of(value: Any, found: Found, unmarked: dict[Path, Any]) -> dict[Path, Any]:
    if value.ndim < 2:
        return found.others
    if isinstance(value, Marked):
        if isinstance(value, Mask):
            return found.masks
        return found.boxes if isinstance(value, Boxes) and value.shape[1:] == (4,) else found.others
    if isinstance(value, np.ndarray):
        return unmarked if value.dtype.kind in "biuf" else found.others
    if is_tv_tensor(value, "Image") or is_tv_tensor(value, "Video"):
        return found.images
    if is_tv_tensor(value, "Mask"):
        return found.masks
    if is_tv_tensor(value, "BoundingBoxes") or is_tv_tensor(value, "KeyPoints"):
        return found.boxes
    return found.others if is_tv_tensor(value) else unmarked


def _is_another_image(path: Path, value: Any, first: Any, floats_planar: bool) -> bool:
    same_size = size_of(value, floats_planar) == size_of(first, floats_planar)
    if value.ndim == 2 and same_size:
        raise TypeError(
            f"{describe(path)} has the image's size, and may be a mask or a grey image: "
            "pass it as transforms.Mask(array), or give it an axis for its channel"
        )
    is_bytes = str(value.dtype).endswith("uint8")
    return value.ndim > 2 and (same_size or is_bytes or _is_like(value, first))


def _is_like(value: Any, image: Any) -> bool:
    return type(value) is type(image) and value.dtype == image.dtype and value.ndim > 2


def has_channels_last(path: Path, mask: Any, image_sizes: Sizes) -> bool:
    """Whether a mask is `(H, W, C)` rather than `(..., H, W)`. Raises if it fits no image."""
    shape = tuple(mask.shape)
    may_be = isinstance(mask, Mask) and len(shape) > 2
    if not image_sizes:
        return may_be and shape[-1] <= MOST_CHANNELS < shape[-3]
    if shape[-2:] in image_sizes:
        return False
    if may_be and shape[-3:-1] in image_sizes:
        return True
    raise ValueError(
        f"the mask {describe(path)} has the shape {shape}, but its image's height and width are "
        + " or ".join(map(str, image_sizes))
    )


def canvas_size_of(path: Path, boxes: Any, image_sizes: Sizes) -> tuple[int, int]:
    """The size of the image that `boxes` lie on."""
    if len(image_sizes) == 1 and isinstance(boxes, Boxes):
        return next(iter(image_sizes))  # their own is stale if a user's step resized the image
    size = boxes.canvas_size and tuple(boxes.canvas_size)
    if size is None:
        raise ValueError(
            f"the boxes {describe(path)} need an image of one size beside them, "
            "or Boxes(array, canvas_size=(height, width))"
        )
    if image_sizes and size not in image_sizes:
        raise ValueError(
            f"{describe(path)} has canvas_size={size}, but its image's height and width are "
            + " or ".join(map(str, image_sizes))
        )
    return size[0], size[1]
