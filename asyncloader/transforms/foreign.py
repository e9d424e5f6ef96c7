"""Calling steps that are not this package's: users' own, and other libraries'."""

import contextlib
import inspect
import sys
from collections.abc import Callable
from traceback import format_exception_only, walk_tb
from typing import Any

import numpy as np
from PIL import Image

from asyncloader.collate.tensors import is_tensor
from asyncloader.runtime.awaitables import Unawaited
from asyncloader.transforms.conversions import Conversions
from asyncloader.transforms.kinds import find_kinds
from asyncloader.transforms.paths import replaced, walk
from asyncloader.transforms.torchvision_guard import (
    conversions_by_input,
    current_conversions,
    guard_torchvision,
    single_image_error,
)
from asyncloader.transforms.torchvision_steps import Part

_ADVICE = (
    'if it is written for another type, pass image_type="pil", "tensor" or "numpy" '
    "to the dataset or to its Compose"
)


class ForeignStep:
    """`function` with one argument. Any torchvision transform that it reaches gets its types.

    The result is a coroutine if that of `function` is awaitable.
    """

    def __init__(
        self, function: Callable[..., Any], conversions: Conversions, *, unpack: bool = False
    ) -> None:
        guard_torchvision()
        self.function = function
        self.is_last = False
        """Whether it also undoes the conversions, which spares the chain a step."""
        self._conversions = conversions
        self._unpack = unpack

    def __call__(self, value: Any) -> Any:
        inputs = value if self._unpack and isinstance(value, tuple | list) else (value,)
        with _Running(self._conversions, inputs[0]):
            result = self.function(*inputs)
        if inspect.isawaitable(result):
            return self._await(Unawaited(result), inputs[0])
        return self._conversions.undo(result) if self.is_last else result

    async def _await(self, pending: Unawaited, first_input: Any) -> Any:
        with _Running(self._conversions, first_input):
            result = await pending.awaitable
        return self._conversions.undo(result) if self.is_last else result

    def __repr__(self) -> str:
        return repr(self.function)


class _Running:
    """Lets torchvision's guard act, and explains the errors that a wrong image type causes."""

    __slots__ = ("_conversions", "_input", "_outer")

    def __init__(self, conversions: Conversions, first_input: Any) -> None:
        self._conversions = conversions
        self._input = first_input

    def __enter__(self) -> None:
        self._outer = current_conversions.get()
        current_conversions.set(self._conversions)
        conversions_by_input[id(self._input)] = self._conversions

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # Not reset(): a dropped coroutine is closed in another context than it ran in.
        current_conversions.set(self._outer)
        conversions_by_input.pop(id(self._input), None)
        if isinstance(error, Exception):
            _explain(error, self._input)


def on_only_image(part: Part, step: Callable[[Any], Any], sample: Any) -> Any:
    """Apply a step that takes a single image to the one in `sample`."""
    if type(sample) is np.ndarray or isinstance(sample, Image.Image):
        return step(sample)
    images, masks, boxes, _ = find_kinds(sample, for_v2=True)
    if not (images or masks or boxes) or (() in images):
        return step(sample)
    if len(images) > 1 or masks or boxes:
        raise single_image_error(part)
    ((path, image),) = images.items()
    return replaced(sample, {path: step(image)})


def _explain(error: Exception, given: Any) -> None:
    """Say which type the step got, if that may be the cause of its error."""
    suspects: tuple[type, ...] = (TypeError, AttributeError)
    if "torchvision" in sys.modules:
        suspects += (ValueError, RuntimeError)  # what an array's `resize` or a torch module raises
    if not isinstance(error, suspects) or _ADVICE in "".join(format_exception_only(error)):
        return
    names = (_image_type_name(value) for _, value in walk(given))
    if (name := next(filter(None, names), None)) is None:
        return
    advice = f"the transform was given {name}: {_ADVICE}"
    if _is_surely_the_type(error):
        raise TypeError(f"{error}; {advice}") from error
    with contextlib.suppress(AttributeError):  # a frozen error takes no note
        error.add_note(advice)


def _image_type_name(value: Any) -> str | None:
    if isinstance(value, Image.Image):
        return "a Pillow image"
    if isinstance(value, np.ndarray) and value.ndim > 1:
        return "a numpy array"
    return "a tensor" if is_tensor(value) and value.ndim > 1 else None


def _is_surely_the_type(error: Exception) -> bool:
    """Whether an image lacked another type's method, or torchvision or Pillow refused a type."""
    if isinstance(error, AttributeError):
        types = (np.ndarray, Image.Image, getattr(sys.modules.get("torch"), "Tensor", np.ndarray))
        return isinstance(error.obj, types) and any(hasattr(t, error.name or "") for t in types)
    *_, (frame, _line) = walk_tb(error.__traceback__)
    raised_by = frame.f_globals.get("__name__", "")
    return isinstance(error, TypeError) and raised_by.startswith(("torchvision.", "PIL."))
