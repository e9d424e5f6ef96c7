"""The kinds of value that transforms take: arrays, Pillow images and torch tensors."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.levels import channels_last
from asyncloader.transforms.resample import Box, InterpolationMode

_MOST_CHANNELS = 4
_CONVERTED_MODES = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB", "HSV": "RGB", "RGBX": "RGB"}


class PaletteCanvas(Canvas):
    """Its values are indices, such as a segmentation mask's classes, and must not be blended."""

    __slots__ = ()

    def resample(self, box: Box, size: tuple[int, int], interpolation: InterpolationMode) -> None:
        super().resample(box, size, InterpolationMode.NEAREST)


def to_canvas(image: Any, floats_planar: bool) -> Canvas:
    if isinstance(image, Image.Image):
        if image.mode in _CONVERTED_MODES:
            image = image.convert(_CONVERTED_MODES[image.mode])
        pixels = np.atleast_3d(np.asarray(image))
        return (PaletteCanvas if image.mode == "P" else Canvas)(pixels, pixels.shape[-1])
    if not isinstance(image, np.ndarray) and not _is_tensor(image):
        raise TypeError(
            f"expected an image as an array, Pillow image or tensor, not {type(image).__name__}"
        )
    array = np.asarray(image)
    if array.ndim < 2 or not array.size:
        raise ValueError(f"expected an image or a clip, not an array of shape {array.shape}")
    if array.ndim == 2:
        return Canvas(array[..., None], 1)
    if _is_tensor(image) or is_planar(array, floats_planar):
        return Canvas(channels_last(array), array.shape[-3], planar=True)
    return Canvas(array, array.shape[-1])


def from_canvas(canvas: Canvas, like: Any) -> Any:
    """The canvas's result, as the kind of value that it was made from."""
    result = canvas.result()
    if isinstance(like, Image.Image):
        if canvas.planar:
            return result
        image = to_pillow(result)
        if like.mode == "P":
            image.putpalette(like.getpalette() or [])
        return image
    if like.ndim == 2 and not canvas.planar:
        result = result[..., 0]
    return sys.modules["torch"].from_numpy(result) if _is_tensor(like) else result


def is_planar(array: NDArray[Any], floats_planar: bool = True) -> bool:
    """Floats have their channels first and integers last, unless the shape says otherwise."""
    first, last = array.shape[-3] <= _MOST_CHANNELS, array.shape[-1] <= _MOST_CHANNELS
    return (floats_planar and array.dtype.kind == "f") if first == last else first


def to_pillow(pixels: NDArray[Any]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)
