"""Albumentations as a step: from a sample's values to its keywords, and back."""

import copy
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.collate.tensors import is_tensor
from asyncloader.transforms.image_types import is_planar, size_of, to_array
from asyncloader.transforms.kinds import Found, find_kinds, has_channels_last
from asyncloader.transforms.marks import Boxes, Mask
from asyncloader.transforms.normalization import channels_last
from asyncloader.transforms.paths import Path, describe, replaced, value_at
from asyncloader.transforms.sample import Sample
from asyncloader.transforms.sanitize import default_labels, has_entries

_OPENCVS_INTEGERS = {np.dtype(bool): np.uint8, np.dtype(np.int64): np.int32}


def is_albumentations(step: Any) -> bool:
    library = sys.modules.get("albumentations")
    return library is not None and isinstance(step, library.BasicTransform | library.BaseCompose)


class AlbumentationsStep:
    """`box_labels` are the keys that a dataset declared to go with the boxes, if it did."""

    def __init__(self, transform: Any, box_labels: Sequence[Any] | None = None) -> None:
        self._transform = transform
        self._box_labels = box_labels

    def __call__(self, sample: Any) -> Any:
        found = find_kinds(sample)
        if not found.images or len(found.boxes) > 1:
            raise TypeError("Albumentations takes a sample with an image, and at most one Boxes")
        transform = self._transform
        if not transform.available_keys & {"mask", "bboxes"}:  # it changes colours alone
            found.boxes.clear()
        if found.boxes and "bboxes" not in transform.processors:
            transform = self._with_boxes
        pixels = {path: _pixels(image) for path, image in found.images.items()}
        names = _keywords(transform, found, pixels)
        pixels.update({path: _mask_pixels(mask) for path, mask in found.masks.items()})
        given = {name: pixels.get(path, value_at(sample, path)) for path, name in names.items()}
        size = size_of(next(iter(found.images.values())))
        if "bboxes" in transform.processors:
            boxes = next(iter(found.boxes.values()), Boxes([]))
            given |= _box_keywords(boxes, size, transform.processors["bboxes"].params)
        result = transform(**given)
        changes = {path: result[name] for path, name in names.items()}
        size = size_of(changes[next(iter(found.images))], floats_planar=False)
        for path, mask in found.masks.items():
            changes[path] = _as_mask(changes[path], mask, size)
        for path, boxes in found.boxes.items():
            params = transform.processors["bboxes"].params
            changes[path], kept = _kept_boxes(result["bboxes"], size, params, boxes.dtype)
            each = [at for at, name in names.items() if name == "masks"]
            each = [at for at in each if len(found.masks[at]) == len(boxes)]
            changes.update({at: changes[at][kept] for at in each})
            for at in self._labels(sample, path, found, params):
                changes[at] = _selected(value_at(sample, at), kept, len(boxes), at)
        return replaced(sample, changes)

    @functools.cached_property
    def _with_boxes(self) -> Any:
        """A transform on its own does not know which format boxes are in."""
        library = sys.modules["albumentations"]
        params = library.BboxParams("pascal_voc", clip=True)
        targets = dict(getattr(self._transform, "additional_targets", {}))
        points = getattr(self._transform.processors.get("keypoints"), "params", None)
        return library.Compose([copy.deepcopy(self._transform)], params, points, targets)

    def _labels(self, sample: Any, boxes: Path, found: Found, params: Any) -> set[Path]:
        keys = [*(self._box_labels or ()), *(params.label_fields or ())]
        is_named = isinstance(sample, Mapping)
        named = {(key,) for key in keys if (key in sample if is_named else isinstance(key, int))}
        if named or self._box_labels is not None:
            return named
        try:
            return {default_labels(Sample.of(sample, floats_planar=True), boxes)}
        except ValueError:
            siblings = value_at(sample, boxes[:-1])
            values = siblings.values() if isinstance(siblings, Mapping) else siblings
            if sum(map(has_entries, values)) <= len(found.images) + len(found.masks) + 1:
                return set()
        raise ValueError(
            f"cannot tell which value holds the labels of {describe(boxes)}; make the sample a "
            "dict, and name their key in BboxParams(label_fields=)"
        )

    def __repr__(self) -> str:
        return repr(self._transform)


def _keywords(transform: Any, found: Found, images: Mapping[Path, Any]) -> dict[Path, str]:
    """The keyword for each value, apart from boxes and their labels."""
    sizes = {size_of(image) for image in found.images.values()}
    usual = {path: "images" if image.ndim > 3 else "image" for path, image in images.items()}
    for path, mask in found.masks.items():
        is_one = has_channels_last(path, mask, sizes) or mask.ndim == 2
        usual[path] = "mask" if is_one else "masks"
    names: dict[Path, str] = {}
    for path, name in usual.items():
        if path and path[-1] in getattr(transform, "additional_targets", ()):
            name = path[-1]
        if name in names.values():
            raise TypeError(
                f"Albumentations takes {describe(path)} as a second {name} only if the sample is "
                "a dict, and additional_targets= names its key"
            )
        names[path] = name
    if points := transform.processors.get("keypoints"):
        names.update({(key,): key for key in ("keypoints", *(points.params.label_fields or ()))})
    return names


def _pixels(image: Any) -> NDArray[Any]:
    array = to_array(image)
    return np.ascontiguousarray(channels_last(array)) if is_planar(array) else array


def _mask_pixels(mask: Any) -> Any:
    array = np.asarray(mask)
    narrow = array.astype(_OPENCVS_INTEGERS.get(array.dtype, array.dtype), copy=False)
    if narrow is not array and not np.array_equal(narrow, array):
        raise ValueError("Albumentations cannot keep a mask's values that need more than 32 bits")
    return narrow if len(narrow) else []  # which is the only way that it takes no masks


def _as_mask(result: Any, before: Any, size: tuple[int, int]) -> Any:
    if is_tensor(result):
        return result.to(getattr(sys.modules["torch"], np.asarray(before).dtype.name))
    array = np.asarray(result, np.asarray(before).dtype)
    return Mask(array if len(array) else array.reshape(0, *size))


def _box_keywords(boxes: Any, size: tuple[int, int], params: Any) -> dict[str, Any]:
    """Each box carries its number, which tells afterwards whose labels are left."""
    if not isinstance(boxes, Boxes):
        raise TypeError("Albumentations takes boxes as transforms.Boxes, and not as tv_tensors")
    corners = np.asarray(boxes, np.float64)
    (numbers,) = np.nonzero((corners[:, 2:] > corners[:, :2]).all(axis=1))  # it refuses the others
    start, end = corners[numbers, :2], corners[numbers, 2:]
    if params.format in ("yolo", "albumentations"):
        start, end = start / size[::-1], end / size[::-1]
    columns = {"coco": (start, end - start), "yolo": ((start + end) / 2, end - start)}
    rows = np.column_stack([*columns.get(params.format, (start, end)), numbers])
    return {"bboxes": rows, **dict.fromkeys(params.label_fields or (), numbers)}


def _kept_boxes(
    result: Any, size: tuple[int, int], params: Any, dtype: Any
) -> tuple[Boxes, NDArray[np.intp]]:
    rows = np.asarray(result, np.float64).reshape(len(result), -1 if len(result) else 5)
    values = rows[:, :4]
    if params.format in ("yolo", "albumentations"):
        values = values * (size[::-1] * 2)
    formats: dict[str, Any] = {"coco": "xywh", "yolo": "cxcywh"}
    boxes = Boxes(values.astype(dtype), formats.get(params.format, "xyxy"), size)
    return boxes, rows[:, 4].astype(np.intp)


def _selected(labels: Any, kept: NDArray[np.intp], count: int, path: Path) -> Any:
    if not has_entries(labels) or len(labels) != count:
        raise ValueError(f"{describe(path)} does not hold one label for each of the {count} boxes")
    if isinstance(labels, list | tuple):
        return type(labels)(labels[number] for number in kept)
    return labels[kept]
