"""Giving torchvision's transforms the type that they expect, without importing torchvision.

It matters more than an error would: a v2 transform passes an array through untouched.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from asyncloader.transforms.kinds import is_planar, to_pillow
from asyncloader.transforms.levels import channels_first

# What a user's own code does, told from the names that it uses.
_TAKES_ARRAY, _MAKES_ARRAY = _OWN_CODE = "takes an array", "makes an array"

_MAKE_TENSORS = frozenset(
    {"ToTensor", "PILToTensor", "ToImage", "to_tensor", "pil_to_tensor", "to_image", _MAKES_ARRAY}
)
_NEED_TENSORS = frozenset(
    {"ConvertImageDtype", "GaussianNoise", "LinearTransformation", "Normalize", "RandomErasing"}
    | {"ToDtype", "ToPILImage", "convert_image_dtype", "normalize", "to_dtype", "to_pil_image"}
)
_DEEPEST = 8
_MOST_STEPS = 100  # a longer list is data


def input_converter(steps: Sequence[Any]) -> Callable[[Any], Any] | None:
    """What turns an array into the input of `steps[0]`, if that is torchvision's work.

    A chain gets a Pillow image, as in torchvision's datasets, unless it would reach a step that
    needs a tensor before one that makes a tensor.
    """
    if "torchvision" not in sys.modules:
        return None
    names = list(_names(steps[0], set()))
    if set(names) <= set(_OWN_CODE) or names[0] == _TAKES_ARRAY:
        return None
    if names[0] == "ToImage" and _name(steps[0]):  # the same from either, and faster from a tensor
        return _to_tensor
    names += _names(steps[1:], set())
    deciding = next((name for name in names if name in _MAKE_TENSORS or name in _NEED_TENSORS), "")
    if deciding in _NEED_TENSORS:
        return _to_tensor
    return _to_pillow_only if deciding == "ToTensor" else _to_pillow_or_tensor


def _name(step: Any) -> str | None:
    """The name of the torchvision function or class behind `step`."""
    for source in (step, *type(step).__mro__):
        module = getattr(source, "__module__", None) or ""
        if module.startswith("torchvision.transforms") and hasattr(source, "__name__"):
            return str(source.__name__)
    return None


def _names(value: Any, seen: set[int], depth: int = 0) -> Iterator[str]:
    """The torchvision transforms that `value` is, holds or calls, in order, without containers."""
    parts: Iterable[Any] = ()
    if isinstance(value, list | tuple | dict):
        if len(value) < _MOST_STEPS:
            parts = value.values() if isinstance(value, dict) else value
    elif not callable(value) or id(value) in seen:
        return
    elif (name := _name(value)) and not hasattr(value, "transforms"):
        yield name
        parts = [getattr(value, "lambd", None)]
    elif not isinstance(value, type):
        seen.add(id(value))
        if isinstance(value, FunctionType):
            yield from _conversions(value.__code__)
        parts = value.transforms if name else _parts(value)
    if depth < _DEEPEST:
        for part in parts:
            yield from _names(part, seen, depth + 1)


def _parts(step: Any) -> Iterator[Any]:
    """What a user's callable may call."""
    if isinstance(step, FunctionType):
        yield from _used_by(step)
    elif isinstance(step, MethodType):
        yield from (
            step.__func__,
            vars(step.__self__) if hasattr(step.__self__, "__dict__") else (),
        )
    elif isinstance(step, functools.partial):
        yield from (step.func, step.args, step.keywords)
    else:
        code = getattr(type(step), "forward", type(step).__call__)
        if isinstance(code, FunctionType) and not str(code.__module__).startswith("asyncloader."):
            yield code
        yield from getattr(step, "__dict__", {}).values()


def _used_by(function: FunctionType) -> Iterator[Any]:
    """The values that a function names. Other modules' functions are not followed."""
    names, scope = _code_names(function.__code__), function.__globals__
    held = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            held.append(cell.cell_contents)
    for value in (*held, *(scope[name] for name in names if name in scope)):
        if isinstance(value, ModuleType):
            yield from _members(value, names)
        elif getattr(value, "__globals__", scope) is scope or _name(value):
            yield value


def _members(module: ModuleType, names: Sequence[str]) -> Iterator[Any]:
    """What `names` reach in one of torchvision's modules, as in `transforms.functional.rotate`."""
    if module.__name__.partition(".")[0] == "torchvision":
        for member in map(vars(module).get, names):
            if not isinstance(member, ModuleType):
                yield member if _name(member) else None
            elif member.__name__.startswith(module.__name__ + "."):
                yield from _members(member, names)


@functools.lru_cache(maxsize=256)
def _code_names(code: CodeType) -> tuple[str, ...]:
    inner = (_code_names(value) for value in code.co_consts if isinstance(value, CodeType))
    return sum(inner, code.co_names)


def _conversions(code: CodeType) -> Iterator[str]:
    names = {code.co_name, *_code_names(code)}
    if names & {"array", "asarray"}:  # on the way from a Pillow image to a tensor
        yield _MAKES_ARRAY
    elif names & {"fromarray", "from_numpy"}:
        yield _TAKES_ARRAY


def _to_pillow_only(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 4 and value.dtype == np.uint8:
        raise TypeError(
            f"torchvision's ToTensor cannot take a clip of shape {value.shape}; "
            "use asyncloader's, or v2.ToDtype(torch.float32, scale=True)"
        )
    return _to_pillow_or_tensor(value)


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
