"""Mixing each sample of a batch with the one before it, labels included."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from asyncloader import kernels
from asyncloader.collate.tensors import is_tensor
from asyncloader.runtime.memory import allocate
from asyncloader.runtime.sample import get_rng
from asyncloader.runtime.torch import imported_torch
from asyncloader.transforms.arguments import whole_number
from asyncloader.transforms.base import as_one_value
from asyncloader.transforms.image_types import (
    is_planar,
    is_tv_tensor,
    shared_tensor,
    size_of,
    tv_tensors,
)
from asyncloader.transforms.kinds import find_kinds
from asyncloader.transforms.paths import Path, describe, entries, replaced, value_at, walk

_ADVICE = "pass labels_getter=, a function from the batch to its labels"


class Mixture(NamedTuple):
    share: float
    """How much of its own image and label each sample keeps."""

    box: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The left, top, right and bottom of what `CutMix` replaces."""


class _Mixing(ABC):
    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: Callable[[Any], Any] | Literal["default"] = "default",
    ) -> None:
        if not 0 < alpha < math.inf:
            raise ValueError(f"alpha must be above 0, not {alpha!r}")
        if not (callable(labels_getter) or labels_getter == "default"):
            raise ValueError(
                f'labels_getter must be a function or "default", not {labels_getter!r}'
            )
        self.alpha = alpha
        self.num_classes = (
            None if num_classes is None else whole_number("num_classes", num_classes, 1)
        )
        self.labels_getter = labels_getter

    @abstractmethod
    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> Mixture:
        """The choices for a batch whose images have this height and width."""

    @abstractmethod
    def _mixed(self, images: Any, mixture: Mixture) -> Any: ...

    def __call__(self, *inputs: Any, rng: np.random.Generator | None = None) -> Any:
        """The new batch. Its labels are floats `(N, num_classes)`. `rng` replaces `get_rng()`."""
        batch = as_one_value(inputs)
        labels_path = self._labels_path(batch)
        labels = self._probabilities(value_at(batch, labels_path))
        images = self._images(replaced(batch, {labels_path: None}), len(labels))
        mixture = self.draw(size_of(next(iter(images.values()))), rng or get_rng())
        changes = {labels_path: _blended(labels, mixture.share)}
        for path, old in images.items():
            new = self._mixed(old, mixture)
            changes[path] = tv_tensors().wrap(new, like=old) if is_tv_tensor(old) else new
        return replaced(batch, changes)

    def _labels_path(self, batch: Any) -> Path:
        if callable(self.labels_getter):
            labels = self.labels_getter(batch)
            paths = [path for path, value in walk(batch) if value is labels and path]
            if not paths:
                raise ValueError("labels_getter must return one of the batch's own arrays")
            return paths[0]
        place: Path = (1,) if isinstance(batch, tuple | list) and len(batch) > 1 else ()
        holder = value_at(batch, place)
        if place and not isinstance(holder, Mapping):
            return place
        names = {key: str(key).lower() for key, _ in entries(holder)}
        keys = [key for key in names if names[key] == "labels"]
        keys = keys or [key for key in names if "label" in names[key]]
        if len(keys) != 1:
            raise ValueError(f"cannot tell which value of the batch holds its labels; {_ADVICE}")
        return (*place, keys[0])

    def _probabilities(self, labels: Any) -> Any:
        if getattr(labels, "ndim", None) not in (1, 2):
            found = getattr(labels, "shape", type(labels).__name__)
            raise ValueError(
                f"the labels must be an array (N,) or (N, num_classes), not {found}; "
                f"collate the samples first, or {_ADVICE}"
            )
        count = self.num_classes
        if labels.ndim == 1:
            if count is None:
                raise ValueError("labels that are class numbers need num_classes")
            if "int" not in str(labels.dtype):
                raise TypeError(f"labels (N,) must be class numbers, not {labels.dtype}")
            if labels.min() < 0 or int(labels.max()) >= count:
                raise ValueError(
                    f"the labels go from {int(labels.min())} to {int(labels.max())}, "
                    f"but num_classes={count}"
                )
            if is_tensor(labels):
                labels = imported_torch().nn.functional.one_hot(labels.long(), count)
            else:
                labels = labels[:, None] == np.arange(count)
        elif count not in (None, labels.shape[1]):
            raise ValueError(f"the labels have {labels.shape[1]} columns, but num_classes={count}")
        if _is_float(labels):
            return labels
        return labels.float() if is_tensor(labels) else labels.astype(np.float32)

    def _images(self, batch: Any, count: int) -> dict[Path, Any]:
        name, (images, masks, boxes, _) = type(self).__name__, find_kinds(batch)
        if masks or boxes or not images:
            raise TypeError(f"{name} takes a batch of images or clips, without masks or boxes")
        for path, value in images.items():
            shape = tuple(getattr(value, "shape", ()))
            if len(shape) not in (4, 5) or shape[0] != count:
                raise ValueError(
                    f"{name} takes a batch with an image or a clip for each of its {count} labels, "
                    f"but {describe(path)} has the shape {shape}"
                )
        if len(sizes := set(map(size_of, images.values()))) > 1:
            raise ValueError(f"one draw of {name} cannot serve images of the sizes {sizes}")
        return images

    def __repr__(self) -> str:
        return f"{type(self).__name__}(alpha={self.alpha}, num_classes={self.num_classes})"


class MixUp(_Mixing):
    """Blend the float images of a batch, and their labels.

    Each sample is mixed with the one before it. The labels come back as floats `(N, num_classes)`.

    Args:
        alpha: Each sample keeps a share that is drawn from Beta(`alpha`, `alpha`).
        num_classes: How many classes there are. It is required if the labels are class numbers.
        labels_getter: A function from the batch to its labels. By default they are its second
            value, or in a dict the entry `"labels"`.
    """

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> Mixture:
        return Mixture(rng.beta(self.alpha, self.alpha))

    def _mixed(self, images: Any, mixture: Mixture) -> Any:
        if not _is_float(images):
            raise TypeError(f"MixUp blends floats, not {images.dtype}; put ToTensor() before it")
        return _blended(images, mixture.share)


class CutMix(_Mixing):
    """Replace a rectangle in the images of a batch, and blend the labels by its share of the area.

    Each sample is mixed with the one before it. The labels come back as floats `(N, num_classes)`.

    Args:
        alpha: Each sample keeps a share that is drawn from Beta(`alpha`, `alpha`).
        num_classes: How many classes there are. It is required if the labels are class numbers.
        labels_getter: A function from the batch to its labels. By default they are its second
            value, or in a dict the entry `"labels"`.
    """

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> Mixture:
        height, width = size
        half_side = math.sqrt(1 - rng.beta(self.alpha, self.alpha)) / 2
        (top, bottom), (left, right) = (
            (max(centre - int(half_side * side), 0), min(centre + int(half_side * side), side))
            for centre, side in zip(rng.integers(size).tolist(), size, strict=True)
        )
        share = 1 - (bottom - top) * (right - left) / (height * width)
        return Mixture(share, (left, top, right, bottom))

    def _mixed(self, images: Any, mixture: Mixture) -> Any:
        left, top, right, bottom = mixture.box
        part: Any = np.s_[..., top:bottom, left:right]
        if is_tensor(images):
            out = images.clone()
        else:
            out = allocate(images.shape, images.dtype)
            out[...] = images
            part = part if is_planar(images) else (*part, slice(None))
        out[part] = _previous(images[part])
        return out


def _blended(values: Any, share: float) -> Any:
    in_reach = not is_tensor(values) or (values.is_cpu and not values.requires_grad)
    if in_reach and str(values.dtype).endswith("float32"):
        rows = np.ascontiguousarray(np.asarray(values)).reshape(len(values), -1)
        out = allocate(tuple(values.shape), np.float32)
        kernels.mix.with_previous(rows, share, out.reshape(rows.shape))
        return shared_tensor(out) if is_tensor(values) else out
    return values * share + _previous(values) * (1 - share)


def _previous(values: Any) -> Any:
    return values.roll(1, 0) if is_tensor(values) else np.roll(values, 1, 0)


def _is_float(values: Any) -> bool:
    return "float" in str(values.dtype)
