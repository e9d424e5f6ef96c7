"""The types that an image comes in: arrays, Pillow images and torch tensors."""

import importlib
import sys
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from asyncloader.collate.tensors import is_tensor
from asyncloader.media.pixels import owned
from asyncloader.transforms.normalization import channels_first, channels_last

ImageType = Literal["numpy", "pil", "tensor"]

MOST_CHANNELS = 4


def check_image_type(image_type: ImageType | None) -> None:
    if image_type not in (None, "numpy", "pil", "tensor"):
        raise ValueError(f'image_type must be "numpy", "pil" or "tensor", not {image_type!r}')


def tv_tensors() -> Any:
    """torchvision's module of that name, or None if the program has not imported it."""
    return sys.modules.get("torchvision.tv_tensors")


def is_tv_tensor(value: Any, class_name: str = "TVTensor") -> bool:
    return isinstance(value, getattr(tv_tensors(), class_name, ()))


def is_planar(array: NDArray[Any], floats_planar: bool = True) -> bool:
    """Floats have their channels first and integers last, unless the shape says otherwise."""
    if array.ndim < 3:
        return False
    first, last = array.shape[-3] <= MOST_CHANNELS, array.shape[-1] <= MOST_CHANNELS
    return (floats_planar and array.dtype.kind == "f") if first == last else first


def size_of(image: Any, floats_planar: bool = True) -> tuple[int, int]:
    """The height and width of an image or a clip of any type."""
    if isinstance(image, Image.Image):
        return image.height, image.width
    if image.ndim == 2 or is_tensor(image) or is_planar(image, floats_planar):
        return image.shape[-2], image.shape[-1]
    return image.shape[-3], image.shape[-2]


def fits_pillow(array: NDArray[Any]) -> bool:
    if array.dtype != np.uint8 or array.ndim > 3 or is_planar(array):
        return False
    return array.ndim == 2 or array.shape[-1] <= MOST_CHANNELS


def to_pillow(pixels: NDArray[Any]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def to_array(image: Any) -> NDArray[Any]:
    """In the layout that our transforms give: floats stay planar, and other types do not."""
    if isinstance(image, Image.Image):
        return np.atleast_3d(np.array(image))
    array = np.asarray(image)
    if is_tensor(image) and array.ndim > 2 and array.dtype.kind != "f":
        return owned(channels_last(array))
    return array


def to_tensor(image: Any, floats_planar: bool = True) -> Any:
    """With the channels first, and with the same values."""
    if is_tensor(image):
        return image
    if isinstance(image, Image.Image):
        return shared_tensor(channels_first(to_array(image)))
    planar = is_planar(image, floats_planar)
    return shared_tensor(image if planar else channels_first(np.atleast_3d(image)))


def shared_tensor(array: NDArray[Any]) -> Any:
    if not array.flags.writeable or min(array.strides, default=0) < 0:  # torch takes neither
        array = array.copy()
    return importlib.import_module("torch").from_numpy(array)


def as_image_type(image: Any, image_type: ImageType) -> Any:
    if image_type == "tensor":
        return to_tensor(image)
    if image_type == "numpy":
        return to_array(image)
    if isinstance(image, Image.Image):
        return image
    array = to_array(image)
    if array.dtype.kind == "f":  # `ToTensor` makes an array of a Pillow image too
        return image
    if not fits_pillow(array):
        raise TypeError(
            f'image_type="pil" takes single uint8 images, not {array.dtype} of shape '
            f'{array.shape}; pass "tensor" or "numpy"'
        )
    return to_pillow(array)
