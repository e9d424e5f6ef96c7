"""Giving torchvision's transforms the type that they expect, without importing torchvision."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from asyncloader.transforms.kinds import is_planar, to_pillow
from asyncloader.transforms.levels import channels_first

_MAKE_TENSORS = frozenset({"ToTensor", "PILToTensor", "ToImage", "to_tensor", "pil_to_tensor"})
_NEED_TENSORS = frozenset(
    {
        "ConvertImageDtype",
        "GaussianNoise",
        "LinearTransformation",
        "Normalize",
        "RandomErasing",
        "ToDtype",
        "ToPILImage",
    }
)
_DEEPEST = 6


def input_converter(steps: Sequence[Any]) -> Callable[[Any], Any] | None:
    """What turns an array into the input of `steps[0]`, if that is torchvision's work.

    A chain gets a Pillow image, as in torchvision's datasets, unless it would reach a step that
    needs a tensor before one that makes a tensor.
    """
    if "torchvision" not in sys.modules or not (first := next(_names(steps[0]), None)):
        return None
    if first == "ToImage":  # it gives the same from either, and faster from a tensor
        return _to_tensor
    names = (name for step in steps for name in _names(step))
    if next((n for n in names if n in _MAKE_TENSORS | _NEED_TENSORS), None) not in _NEED_TENSORS:
        return _to_pillow_or_tensor
    # A user's wrapper around steps that need tensors makes those tensors itself.
    is_chain = isinstance(steps[0], sys.modules["torch"].nn.Sequential)
    return _to_tensor if is_chain or _name(steps[0]) else None


def _name(step: Any) -> str | None:
    """The name of the torchvision function or class behind `step`."""
    for source in (getattr(step, "func", step), *type(step).__mro__):
        module = getattr(source, "__module__", None) or ""
        if module.startswith("torchvision.") and hasattr(source, "__name__"):
            return str(source.__name__)
    return None


def _names(value: Any, depth: int = 0) -> Iterator[str]:
    """The torchvision transforms that `value` is or holds, in order, without their containers."""
    parts: Any = ()
    name = _name(value) if callable(value) else None
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        parts = parts if len(value) < 100 else ()  # data, not steps
    elif name and hasattr(value, "transforms"):
        parts = value.transforms
    elif name:
        yield name
    elif callable(value) and not isinstance(value, type):
        parts = getattr(value, "__dict__", {}).values()
    if depth < _DEEPEST:
        for part in parts:
            yield from _names(part, depth + 1)


def _to_pillow_or_tensor(value: Any) -> Any:
    is_image = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3)
    if is_image and (value.ndim == 2 or not is_planar(value)):
        return to_pillow(value)
    return _to_tensor(value)


def _to_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.ndim < 2:
        return value
    if value.ndim == 2 or not is_planar(value):
        value = channels_first(np.atleast_3d(value))
    if not value.flags.writeable or min(value.strides) < 0:  # torch takes neither
        value = value.copy()
    return sys.modules["torch"].from_numpy(value)
