"""Cropping and padding."""

import numpy as np

from asyncloader.transforms.arguments import Size, height_and_width, whole_numbers
from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.canvas import PaddingMode
from asyncloader.transforms.fills import Fills, image_and_mask_fills
from asyncloader.transforms.masks import MaskCanvas
from asyncloader.transforms.sample import Field


class CenterCrop(FusedTransform):
    """Keep the middle. An image smaller than `size` is padded with zeros.

    Args:
        size: The result's `(height, width)`, or one number for a square.
    """

    def __init__(self, size: Size) -> None:
        self.size = height_and_width(size)

    def _apply(self, field: Field, drawn: None) -> None:
        (height, width), (rows, columns) = self.size, field.size
        if height > rows or width > columns:
            down, across = max(height - rows, 0), max(width - columns, 0)
            field.pad((across // 2, down // 2, (across + 1) // 2, (down + 1) // 2), 0, "constant")
            rows, columns = field.size
        field.crop(round((rows - height) / 2), round((columns - width) / 2), height, width)


class RandomCrop(FusedTransform):
    """Keep a part at a random place.

    Args:
        size: The result's `(height, width)`, or one number for a square.
        padding: A border to add first: one number, `(left and right, top and bottom)` or `(left,
            top, right, bottom)`. It cannot be negative.
        pad_if_needed: Pad an image that is smaller than `size`, which otherwise raises.
        fill: The value for new pixels: a number, or one for each channel. `{Mask: 255, "others":
            0}` gives masks a value of their own.
        padding_mode: `"constant"`, which uses `fill`, `"edge"`, `"reflect"` or `"symmetric"`.
    """

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fills = 0,
        padding_mode: PaddingMode = "constant",
    ) -> None:
        self.size = height_and_width(size)
        sides = whole_numbers("padding", 0 if padding is None else padding, (1, 2, 4), least=0)
        self.padding = (sides * 4)[:4]
        self.pad_if_needed = pad_if_needed
        self.fill, self.mask_fill = image_and_mask_fills(fill)
        self.padding_mode = _checked_mode(padding_mode)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> tuple[int, int]:
        """The part's top and left, in the padded image."""
        left, top, right, bottom = self.padding
        rows, columns = top + size[0] + bottom, left + size[1] + right
        spare_rows, spare_columns = rows - self.size[0], columns - self.size[1]
        if (spare_rows < 0 or spare_columns < 0) and not self.pad_if_needed:
            raise ValueError(
                f"cannot crop {self.size} out of an image of size {rows, columns}; "
                "resize it first, or pass pad_if_needed=True"
            )
        # What is lacking is added on both sides, which leaves as much to spare.
        return int(rng.random() * (abs(spare_rows) + 1)), int(
            rng.random() * (abs(spare_columns) + 1)
        )

    def _apply(self, field: Field, corner: tuple[int, int]) -> None:
        fill = self.mask_fill if type(field) is MaskCanvas else self.fill
        if self.padding != (0, 0, 0, 0):
            field.pad(self.padding, fill, self.padding_mode)
        (height, width), (rows, columns) = self.size, field.size
        if height > rows or width > columns:
            down, across = max(height - rows, 0), max(width - columns, 0)
            field.pad((across, down, across, down), fill, self.padding_mode)
        field.crop(corner[0], corner[1], height, width)


class Pad(FusedTransform):
    """Add a border.

    Args:
        padding: One number, `(left and right, top and bottom)` or `(left, top, right, bottom)`. A
            negative side is cut off.
        fill: The value for new pixels: a number, or one for each channel. `{Mask: 255, "others":
            0}` gives masks a value of their own.
        padding_mode: `"constant"`, which uses `fill`, `"edge"`, `"reflect"` or `"symmetric"`.
    """

    def __init__(
        self, padding: Size, fill: Fills = 0, padding_mode: PaddingMode = "constant"
    ) -> None:
        self.padding = (whole_numbers("padding", padding, (1, 2, 4), least=None) * 4)[:4]
        self.fill, self.mask_fill = image_and_mask_fills(fill)
        self.padding_mode = _checked_mode(padding_mode)

    def _apply(self, field: Field, drawn: None) -> None:
        if min(self.padding) < 0:
            left, top, right, bottom = (max(-side, 0) for side in self.padding)
            height, width = field.size[0] - top - bottom, field.size[1] - left - right
            if height < 1 or width < 1:
                raise ValueError(
                    f"padding={self.padding} leaves nothing of an image of size {field.size}"
                )
            field.crop(top, left, height, width)
        fill = self.mask_fill if type(field) is MaskCanvas else self.fill
        field.pad([max(side, 0) for side in self.padding], fill, self.padding_mode)


def _checked_mode(mode: PaddingMode) -> PaddingMode:
    if mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"padding_mode must be constant, edge, reflect or symmetric, not {mode!r}")
    return mode
