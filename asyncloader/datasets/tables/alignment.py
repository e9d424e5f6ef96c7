"""Bringing a sample's masks and boxes onto its image, which its EXIF may have turned."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.fields import Boxes, Field, Image, Video
from asyncloader.fields.base import checked_frame
from asyncloader.media.orientation import UPRIGHT, Orientation, Size


class Alignment:
    """Takes a list with each field's value, in which the first image is the one that counts."""

    def __init__(self, fields: Mapping[Any, Field]) -> None:
        numbered = [(number, *pair) for number, pair in enumerate(fields.items())]
        images = [(number, field) for number, _, field in numbered if field.kind == "image"]
        self._image = images[0][0] if images else None
        self._annotations = [
            (number, key, field)
            for number, key, field in numbered
            if field.kind == "mask" or isinstance(field, Boxes)
        ]
        for _, key, field in self._annotations:
            _refuse_unusable(key, field, images[0][1] if images else None)

    def __call__(self, values: list[Any]) -> list[Any]:
        if self._image is None:
            return values
        image = values[self._image]
        if isinstance(image, np.ndarray):
            size, turn = (image.shape[-3], image.shape[-2]), UPRIGHT
        else:
            size, turn = image.full_size, image.orientation
        for number, key, field in self._annotations:
            if isinstance(field, Boxes):
                values[number] = _aligned_boxes(key, field, values[number], size, turn)
            elif turn is not UPRIGHT:
                values[number] = _aligned_mask(key, field, values[number], size, turn)
        return values


def _aligned_boxes(
    key: Any, field: Boxes, boxes: NDArray[Any], size: Size, turn: Orientation
) -> NDArray[Any]:
    if turn is not UPRIGHT and field.frame is None and len(boxes):
        raise _unknown_frame(key, turn)
    turn = turn if field.frame == "stored" else UPRIGHT
    height, width = drawn_on = turn.turn_size(size)
    if field.normalized:
        boxes = boxes * np.array([width, height, width, height], np.float32)
    return boxes if turn is UPRIGHT else turn.turn_boxes(boxes, drawn_on)


def _aligned_mask(
    key: Any, field: Field, mask: NDArray[Any], size: Size, turn: Orientation
) -> NDArray[Any]:
    stored_size = turn.turn_size(size)
    # A stack of masks has its height and width last, and a mask with channels has them first.
    axes = (-2, -1) if mask.ndim < 3 or mask.shape[-2:] in (size, stored_size) else (-3, -2)
    fits_stored = tuple(mask.shape[axis] for axis in axes) == stored_size
    if field.frame is None and fits_stored and stored_size == size:
        raise _unknown_frame(key, turn)
    if field.frame == "upright" or (field.frame is None and not fits_stored):
        return mask
    return np.moveaxis(turn.turn(np.moveaxis(mask, axes, (0, 1))), (0, 1), axes)


def _unknown_frame(key: Any, turn: Orientation) -> ValueError:
    return ValueError(
        f"the image is turned by its EXIF orientation {int(turn)}, and the field {key!r} may have "
        'been drawn before or after that turn; give it frame="upright" if it was drawn on the '
        'photo as viewers show it, or frame="stored" if on the pixels as the file stores them'
    )


def _refuse_unusable(key: Any, field: Field, image: Field | None) -> None:
    frame = checked_frame(field.frame)
    if image is None and isinstance(field, Boxes) and field.normalized:
        raise ValueError(f"the field {key!r} has normalized=True, which needs an image's size")
    if frame == "upright" and isinstance(image, Image) and not image.apply_exif:
        raise ValueError(f'the field {key!r} has frame="upright", but its image apply_exif=False')
    if frame == "stored" and isinstance(image, Video):
        raise ValueError(f'the field {key!r} has frame="stored", but clips are always upright')
