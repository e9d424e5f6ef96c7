"""Catching an array at the moment that a user's code hands it to torchvision.

A v2 transform returns an array untouched, and nothing about a function tells whether it calls one.
So torchvision's transform classes get a check at their entry. It acts only on calls from a step of
ours or from inside a loader: any other call, such as a model's, goes straight through. A hook on
`nn.Module` would slow every layer of the model instead.
"""

import enum
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from asyncloader.collate.tensors import is_tensor
from asyncloader.runtime.imports import when_imported
from asyncloader.runtime.sample import current_sample
from asyncloader.runtime.torch import imported_torch
from asyncloader.transforms.conversions import Conversions
from asyncloader.transforms.image_types import shared_tensor, to_tensor
from asyncloader.transforms.kinds import find_kinds
from asyncloader.transforms.marks import Boxes, Mask
from asyncloader.transforms.paths import replaced, value_at, walk
from asyncloader.transforms.sanitize import filtered, has_entries
from asyncloader.transforms.torchvision_steps import (
    NEED_TENSORS,
    OPAQUE,
    TAKE_ARRAYS,
    Part,
    array_converter,
    parts,
)

current_conversions: ContextVar[Conversions | None] = ContextVar(
    "asyncloader.conversions", default=None
)
"""Set while a user's step runs."""

conversions_by_input: dict[int, Conversions] = {}
"""The same by the `id` of the step's input, for a step that takes it to another thread."""

_TAKE_ANYTHING = (OPAQUE.name, "Identity", "Lambda")
_installing = threading.RLock()
_installed = False


def guard_torchvision() -> None:
    """Install the check, now or when torchvision is imported. It is never removed."""
    global _installed
    if not _installed:
        with _installing:
            if not _installed:
                when_imported("torchvision", _guard_pillow_style)
                when_imported("torchvision.transforms.v2", _guard_v2)
                _installed = True


def _guard_v2(v2: ModuleType) -> None:
    for cls in set(_family(v2.Transform)):
        if cls.__module__.startswith(v2.__name__) and "forward" in vars(cls):
            cls.forward = _guarded(cls.forward)


def _family(cls: Any) -> Iterator[Any]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _family(subclass)


def _guard_pillow_style(torchvision: ModuleType) -> None:
    """These raise on an array. Their `forward` stays as it is, since TorchScript compiles it."""
    modules = sys.modules["torch"].nn.Module.__subclasses__()  # with the models' presets
    exported = [each for each in vars(torchvision.transforms).values() if isinstance(each, type)]
    cls: Any
    for cls in {*modules, *exported}:
        name = cls.__module__
        is_transform = name.startswith("torchvision.transforms.") and ".v2." not in name
        if is_transform and not issubclass(cls, enum.Enum):
            cls.__call__ = _guarded(vars(cls).get("__call__") or _inherited_call(cls))


def _inherited_call(cls: Any) -> Callable[..., Any]:
    def __call__(self: Any, *inputs: Any, **keywords: Any) -> Any:
        return super(cls, self).__call__(*inputs, **keywords)

    return __call__


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    # It came with torch 2.3, and this runs inside the import of torchvision, which must not fail.
    is_compiling = getattr(imported_torch(".compiler"), "is_compiling", lambda: False)

    @functools.wraps(method)
    def guarded(self: Any, *inputs: Any, **keywords: Any) -> Any:
        if not is_compiling() and inputs and not (len(inputs) == 1 and is_tensor(inputs[0])):
            conversions = current_conversions.get() or conversions_by_input.get(id(inputs[0]))
            if conversions or current_sample.get().batch:
                call = functools.partial(method, self, **keywords)
                if len(inputs) == 1:
                    return _call(self, call, inputs[0], conversions)
                return _call(self, lambda sample: call(*sample), inputs, conversions)
        return method(self, *inputs, **keywords)

    return guarded


def _call(
    transform: Any, call: Callable[[Any], Any], sample: Any, conversions: Conversions | None
) -> Any:
    """`call(sample)`, with the sample in types that `transform` acts on."""
    first = next(parts(transform), OPAQUE)
    if first.name in _TAKE_ANYTHING or _asks_for_arrays(transform, first):
        return call(sample)
    if conversions is None:
        # A dataset or collate_fn may have been written for torch. What worked there stays.
        if first.name in TAKE_ARRAYS or not _would_be_ignored(sample):
            return call(sample)
        token = current_conversions.set(conversions := Conversions())
        try:
            return _call(transform, call, sample, conversions)
        finally:
            current_conversions.reset(token)
    if isinstance(sample, Image.Image):
        return call(to_tensor(sample) if first.name in NEED_TENSORS else sample)
    if first.takes_samples:
        sample = conversions.for_torchvision(array_converter([transform]), sample)
        if hasattr(transform, "transforms"):
            return call(sample)
        result = _call_v2(first, call, sample)
        if first.name == "SanitizeBoundingBoxes" and transform.labels_getter == "default":
            return _without_dropped_entries(transform, sample, result, conversions.box_labels)
        return result
    if isinstance(sample, Mask | Boxes):
        raise single_image_error(first)
    if isinstance(sample, np.ndarray):
        sample = conversions.for_torchvision(array_converter([transform]), sample)
    return call(sample)


def _call_v2(part: Part, call: Callable[[Any], Any], sample: Any) -> Any:
    """Call a v2 transform other than a container, where some treat a sample's values wrongly."""
    sanitizes = part.name.startswith("Sanitize")
    if not (part.name in NEED_TENSORS or part.name in TAKE_ARRAYS or sanitizes):
        return call(sample)
    found = find_kinds(sample, for_v2=True)
    if part.name in NEED_TENSORS:  # it would pass a Pillow image through
        pillow = {at: it for at, it in found.images.items() if isinstance(it, Image.Image)}
        as_image = sys.modules["torchvision.transforms.v2"].functional.to_image
        return call(replaced(sample, {at: as_image(image) for at, image in pillow.items()}))
    arrays = {at: array for at, array in found.others.items() if isinstance(array, np.ndarray)}
    if not sanitizes:  # it would take every array for an image
        return replaced(call(replaced(sample, dict.fromkeys(arrays))), arrays)
    # It takes labels only as tensors.
    tensors = {at: shared_tensor(it) for at, it in arrays.items() if it.dtype.kind in "biuf"}
    result = call(replaced(sample, tensors))
    return replaced(
        result, {at: value_at(result, at).numpy().view(type(arrays[at])) for at in tensors}
    )


def _without_dropped_entries(sanitize: Any, given: Any, result: Any, keys: Sequence[Any]) -> Any:
    """v2 drops a box's entry from one field of labels. A table may have declared more."""
    if not (keys and isinstance(given, Mapping)):
        return result
    v2 = sys.modules["torchvision.transforms.v2"]
    boxes_type = sys.modules["torchvision.tv_tensors"].BoundingBoxes
    boxes = next(value for _, value in walk(given) if isinstance(value, boxes_type))
    # torchvision 0.18 has no min_area.
    limits = {k: v for k, v in vars(sanitize).items() if k in ("min_size", "min_area")}
    _, kept = v2.functional.sanitize_bounding_boxes(boxes, **limits)
    left = [key for key in keys if has_entries(result.get(key)) and len(result[key]) == len(kept)]
    return replaced(result, {(key,): filtered(result[key], kept.numpy(), (key,)) for key in left})


def _asks_for_arrays(transform: Any, first: Part) -> bool:
    """A user's subclass of `v2.Transform` may say so in this attribute."""
    return first.name == "Transform" and np.ndarray in getattr(transform, "_transformed_types", ())


def _would_be_ignored(sample: Any) -> bool:
    """Whether it has our masks or boxes, or no image in a type of torchvision's."""
    values = [value for _, value in walk(sample)]
    return any(isinstance(value, Mask | Boxes) for value in values) or not any(
        isinstance(value, Image.Image) or (is_tensor(value) and value.ndim > 1) for value in values
    )


def single_image_error(part: Part) -> TypeError:
    return TypeError(
        f"torchvision's {part.name} takes a single image; for masks, boxes or several images, "
        "use the classes in asyncloader.transforms or torchvision.transforms.v2"
    )
