"""Dropping the boxes that a crop has left empty."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from asyncloader.collate.tensors import is_tensor
from asyncloader.transforms.base import SampleTransform
from asyncloader.transforms.image_types import shared_tensor
from asyncloader.transforms.paths import Path, describe, entries, replaced, value_at, walk
from asyncloader.transforms.sample import Sample

_ADVICE = (
    "pass labels_getter=, a function from the sample to its labels (a tuple, if there are "
    "several), or None if the boxes have none"
)


class SanitizeBoundingBoxes(SampleTransform):
    """Drop the boxes that are too small or reach outside the image, with their labels and masks.

    Args:
        min_size: The smallest width and height to keep, in pixels.
        min_area: The smallest area to keep, in pixels.
        labels_getter: A function from the sample to its labels, or `None` if it has none. By
            default they are the entry `"labels"` beside the boxes, or else the only one with
            `label` in its name. In a tuple, they are the only other array or list.
    """

    def __init__(
        self,
        min_size: float = 1.0,
        min_area: float = 1.0,
        labels_getter: Callable[[Any], Any] | Literal["default"] | None = "default",
    ) -> None:
        for name, value in (("min_size", min_size), ("min_area", min_area)):
            if not value >= 1:
                raise ValueError(f"{name} must be at least 1, not {value!r}")
        if not (callable(labels_getter) or labels_getter in ("default", None)):
            raise ValueError(
                f'labels_getter must be a function, "default" or None, not {labels_getter!r}'
            )
        self.min_size = min_size
        self.min_area = min_area
        self.labels_getter = labels_getter

    def _run(self, sample: Sample) -> None:
        paths = [path for path, coordinates in sample.boxes.items() if coordinates.is_boxes]
        if len(paths) != 1:
            raise ValueError(
                f"SanitizeBoundingBoxes takes a sample with one Boxes, not with {len(paths)}"
            )
        labels = [path for path in self._labels(sample, paths[0]) if path not in sample.fields()]
        kept = sample.boxes[paths[0]].sanitize(self.min_size, self.min_area)
        changes = {path: filtered(value_at(sample.value, path), kept, path) for path in labels}
        sample.value = replaced(sample.value, changes)
        for mask in sample.masks.values():
            if mask.settle().shape[:-3] == kept.shape:  # one mask for each box
                mask.replace(mask.settle()[kept])

    def _labels(self, sample: Sample, boxes: Path) -> list[Path]:
        if self.labels_getter is None:
            return []
        if callable(self.labels_getter):
            return _paths_of(self.labels_getter(sample.value), sample.value)
        declared = [(key,) for key, _ in entries(sample.value) if key in sample.box_labels]
        return declared or [default_labels(sample, boxes)]


def default_labels(sample: Sample, boxes: Path) -> Path:
    fields, place = sample.fields(), boxes[:-1]
    if not isinstance(value_at(sample.value, place), Mapping):
        # torchvision's other form: an image, a dict with the labels, and the boxes beside them.
        dicts = [key for key, value in entries(sample.value) if isinstance(value, Mapping)]
        place = (dicts[0],) if len(dicts) == 1 else place
    container = value_at(sample.value, place)
    others = {key: value for key, value in entries(container) if (*place, key) not in fields}
    if isinstance(container, tuple | list):
        keys = [key for key, value in others.items() if has_entries(value)]
    else:
        keys = [key for key in others if str(key).lower() == "labels"]
        keys = keys or [key for key in others if "label" in str(key).lower()]
    if len(keys) != 1:
        raise ValueError(
            f"cannot tell which value holds the labels of {describe(boxes)}; {_ADVICE}"
        )
    return (*place, keys[0])


def _paths_of(labels: Any, sample: Any) -> list[Path]:
    if labels is None:
        return []
    if paths := [path for path, value in walk(sample) if value is labels and path]:
        return paths
    if isinstance(labels, tuple | list):
        return [path for each in labels for path in _paths_of(each, sample)]
    raise ValueError(
        f"labels_getter must return the sample's own arrays or lists, not a new "
        f"{type(labels).__name__}"
    )


def has_entries(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def filtered(labels: Any, kept: NDArray[np.bool_], path: Path) -> Any:
    if not has_entries(labels) or len(labels) != len(kept):
        raise ValueError(
            f"{describe(path)} does not hold one label for each of the {len(kept)} boxes; {_ADVICE}"
        )
    if isinstance(labels, list | tuple):
        return type(labels)(itertools.compress(labels, kept))
    return labels[shared_tensor(kept) if is_tensor(labels) else kept]
