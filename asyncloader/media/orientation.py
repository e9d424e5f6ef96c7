"""Which way up an image or a video frame is stored."""

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]
"""A height and a width."""


class Orientation(enum.IntEnum):
    """What stands stored pixels upright, numbered as in EXIF."""

    UPRIGHT = 1
    FLIP_LEFT_RIGHT = 2
    HALF_TURN = 3
    FLIP_TOP_BOTTOM = 4
    TRANSPOSE = 5
    CLOCKWISE = 6
    TRANSVERSE = 7
    COUNTERCLOCKWISE = 8

    @classmethod
    def from_exif(cls, number: int) -> "Orientation":
        """A number that EXIF does not define leaves the pixels as they are."""
        return cls(number) if 1 < number <= 8 else UPRIGHT

    @classmethod
    def from_steps(cls, swaps_axes: bool, down: int, across: int) -> "Orientation":
        return next(key for key, steps in _STEPS.items() if steps == (swaps_axes, down, across))

    def flipped(self, horizontally: bool) -> "Orientation":
        """This turn, and then a flip."""
        swaps_axes, down, across = _STEPS[self]
        sign = -1 if horizontally else 1
        return self.from_steps(swaps_axes, -sign * down, sign * across)

    def inverse(self) -> "Orientation":
        swaps_axes, down, across = _STEPS[self]
        return self.from_steps(True, across, down) if swaps_axes else self

    def turn_size(self, size: Size) -> Size:
        """The upright size from the stored one, or the other way round."""
        return (size[1], size[0]) if _STEPS[self][0] else size

    def turn(self, stored: NDArray[Any]) -> NDArray[Any]:
        """An upright view of an image `(H, W, C)` or a mask `(H, W)`."""
        swaps_axes, down, across = _STEPS[self]
        return (stored.swapaxes(0, 1) if swaps_axes else stored)[::down, ::across]

    def turn_boxes(self, boxes: NDArray[Any], stored_size: Size) -> NDArray[Any]:
        """`xyxy` boxes `(..., 4)` on the stored image, as a new array on the upright one."""
        swaps_axes, down, across = _STEPS[self]
        height, width = self.turn_size(stored_size)
        turned = np.take(boxes, [1, 0, 3, 2] if swaps_axes else [0, 1, 2, 3], axis=-1)
        if across < 0:
            turned[..., [0, 2]] = width - turned[..., [2, 0]]
        if down < 0:
            turned[..., [1, 3]] = height - turned[..., [3, 1]]
        return turned


UPRIGHT = Orientation.UPRIGHT

# Whether to swap the axes, and then the steps along rows and columns.
_STEPS = {
    Orientation.UPRIGHT: (False, 1, 1),
    Orientation.FLIP_LEFT_RIGHT: (False, 1, -1),
    Orientation.HALF_TURN: (False, -1, -1),
    Orientation.FLIP_TOP_BOTTOM: (False, -1, 1),
    Orientation.TRANSPOSE: (True, 1, 1),
    Orientation.CLOCKWISE: (True, 1, -1),
    Orientation.TRANSVERSE: (True, -1, -1),
    Orientation.COUNTERCLOCKWISE: (True, -1, 1),
}
