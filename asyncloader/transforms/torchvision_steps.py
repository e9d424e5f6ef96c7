"""What torchvision's transforms need, told from their classes and without importing torchvision."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from asyncloader.media.pixels import owned
from asyncloader.transforms.image_types import fits_pillow, is_planar, to_pillow, to_tensor

_MAKE_TENSORS = frozenset(
    {"ToTensor", "PILToTensor", "ToImage", "to_tensor", "pil_to_tensor", "to_image"}
)
NEED_TENSORS = frozenset(
    {"ConvertImageDtype", "GaussianNoise", "LinearTransformation", "Normalize", "RandomErasing"}
    | {"ToDtype", "convert_image_dtype", "normalize", "to_dtype"}
)
TAKE_ARRAYS = frozenset(
    {"ToImage", "ToPILImage", "ToTensor", "to_image", "to_pil_image", "to_tensor"}
)
_TIMMS_ENDINGS = frozenset({"MaybePILToTensor", "MaybeToTensor", "ToNumpy", "ToTensor"})


class Part(NamedTuple):
    """One of torchvision's transforms or functions."""

    name: str
    takes_samples: bool
    """It is one of v2's classes. The others take a single image."""


OPAQUE = Part("", False)
"""Stands for any other callable, whose needs its type does not tell."""


def parts(step: Any) -> Iterator[Part]:
    """What `step` is or, if it is one of torchvision's containers, what it holds, in order."""
    while isinstance(step, functools.partial):
        step = step.func
    if isinstance(step, MethodType) and step.__name__ in ("forward", "__call__"):
        step = step.__self__
    source: Any = step if isinstance(step, FunctionType) else type(step)
    part = _part(source)
    members: Any
    if isinstance(step, getattr(sys.modules.get("torch.nn"), "Sequential", ())):
        members = step
    elif part is not OPAQUE and hasattr(step, "transforms"):
        members = step.transforms
    else:
        yield part
        members = [step.lambd] if part.name == "Lambda" else []
    for member in members:
        yield from parts(member)


@functools.lru_cache(maxsize=256)
def _part(source: Any) -> Part:
    for each in getattr(source, "__mro__", [source]):
        module = each.__module__ or ""
        if module.startswith("torchvision.transforms."):
            return Part(each.__name__, isinstance(each, type) and ".v2." in module)
        if module.startswith("timm.data."):  # these are written like the Pillow-style ones
            return Part("PILToTensor" if each.__name__ in _TIMMS_ENDINGS else each.__name__, False)
    return OPAQUE


def is_torchvisions(step: Any) -> bool:
    return "torchvision" in sys.modules and any(part is not OPAQUE for part in parts(step))


def begins_with_array(step: Any) -> bool:
    """Whether it is a container whose first member is a well-known conversion from an array."""
    members = getattr(step, "transforms", None)
    return isinstance(members, list | tuple) and any(
        first is Image.fromarray or first is sys.modules["torch"].from_numpy
        for first in members[:1]
    )


def needs_tensor(steps: Sequence[Any]) -> bool:
    """Whether a Pillow image would reach a step that needs a tensor before any that makes one."""
    name = _deciding_name([part.name for step in steps for part in parts(step)])
    return name in NEED_TENSORS or name in ("ToPILImage", "to_pil_image")


def _deciding_name(names: Sequence[str]) -> str:
    deciding = _MAKE_TENSORS | NEED_TENSORS | TAKE_ARRAYS | {OPAQUE.name}
    return next((name for name in names if name in deciding), OPAQUE.name)


def array_converter(steps: Sequence[Any]) -> Callable[[Any], Any]:
    """What turns an image's array into the input of consecutive steps.

    They get a Pillow image, as in torchvision's datasets, unless they need a tensor.
    """
    names = [part.name for step in steps for part in parts(step)]
    if names[0] in ("ToImage", "to_image"):  # the same from any type, and quickest from a tensor
        return functools.partial(to_tensor, floats_planar=False)
    if names[0] in TAKE_ARRAYS:
        convert = _array_or_tensor
    elif needs_tensor(steps):
        convert = to_tensor
    else:
        convert = _pillow_or_tensor
    is_for_one_image = _deciding_name(names) == "ToTensor"
    return (lambda image: convert(refuse_clip(image))) if is_for_one_image else convert


def refuse_clip(image: Any) -> Any:
    if image.ndim == 4 and image.dtype == np.uint8:
        raise TypeError(
            f"torchvision's ToTensor cannot take a clip of shape {image.shape}; "
            "use asyncloader's, or v2.ToDtype(torch.float32, scale=True)"
        )
    return image


def _array_or_tensor(image: Any) -> Any:
    return to_tensor(image) if image.ndim > 3 or is_planar(image, False) else owned(image)


def _pillow_or_tensor(image: Any) -> Any:
    return to_pillow(image) if fits_pillow(image) else to_tensor(image)
