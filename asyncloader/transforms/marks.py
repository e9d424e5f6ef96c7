"""Arrays that say what they are, so that transforms do not take them for images."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]


class Marked(np.ndarray[Any, Any]):
    """Slices, copies and casts keep the mark. Arithmetic drops it: `image * mask` is no mask."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: Any = None) -> Any:
        if array is self or self._survives(array):
            return super().__array_wrap__(array, context)
        if return_scalar is None:  # numpy 1 does not say
            return_scalar = array.ndim == 0
        return array[()] if return_scalar else np.asarray(array)

    def _survives(self, result: NDArray[Any]) -> bool:
        return False


class Mask(Marked):
    """Mark an array as a mask, so that it follows its image through the transforms.

    Its values are never blended, and keep their dtype.

    Args:
        array: A class or an id for each pixel: `(H, W)`, several masks `(N, H, W)`, or `(H, W, C)`.
    """

    def __new__(cls, array: ArrayLike) -> Self:
        mask = np.asarray(array).view(cls)
        if mask.ndim < 2:
            raise ValueError(
                f"a mask has a height and a width, but this one's shape is {mask.shape}"
            )
        return mask


class Boxes(Marked):
    """Mark an array as boxes, so that they follow their image through the transforms.

    The result is a numpy array of floats `(N, 4)` in pixels: left, top, right and bottom.

    Args:
        array: Four numbers for each box.
        format: What those numbers are: `"xyxy"`, `"xywh"` or `"cxcywh"`.
        canvas_size: The image's height and width. It is needed only to transform the boxes without
            their image.
    """

    canvas_size: tuple[int, int] | None

    def __new__(
        cls,
        array: ArrayLike,
        format: BoxFormat = "xyxy",
        canvas_size: tuple[int, int] | None = None,
    ) -> Self:
        values = np.asarray(array)
        if values.shape in ((0,), (4,)):
            values = values.reshape(-1, 4)
        if values.shape[1:] != (4,):
            raise ValueError(f"boxes must have the shape (N, 4), not {values.shape}")
        if values.dtype.kind != "f":
            values = values.astype(np.float32)
        boxes = _corners(values, format).view(cls)
        boxes.canvas_size = None if canvas_size is None else (canvas_size[0], canvas_size[1])
        return boxes

    def __array_finalize__(self, source: Any) -> None:
        self.canvas_size = getattr(source, "canvas_size", None)

    def _survives(self, result: NDArray[Any]) -> bool:
        return result.shape == self.shape and result.ndim == 2 and result.dtype.kind == "f"


class Data(Marked):
    """An array that a dataset declared to be none of these, though it has an image's axes."""


def _corners(values: NDArray[Any], format: BoxFormat) -> NDArray[Any]:
    if format == "xyxy":
        return values
    if format not in ("xywh", "cxcywh"):
        raise ValueError(f'format must be "xyxy", "xywh" or "cxcywh", not {format!r}')
    sides = values[:, 2:]
    start = values[:, :2] - sides / 2 if format == "cxcywh" else values[:, :2]
    return np.hstack([start, start + sides])
