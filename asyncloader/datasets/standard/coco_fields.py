"""A COCO image's annotations as fields, so that its boxes and masks follow the transforms."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from asyncloader import fields
from asyncloader.datasets.standard.coco_annotations import CocoAnnotations
from asyncloader.fields.base import PlainValues, Values
from asyncloader.index import Rows
from asyncloader.runtime.extras import import_extra
from asyncloader.runtime.steps import Step, Where
from asyncloader.transforms import Boxes

Convert = Callable[[CocoAnnotations, int], Any]


def annotation_field(name: str, annotations: CocoAnnotations) -> tuple[fields.Field, Values]:
    if name == "image_id":
        return fields.Column(name), PlainValues(np.array(annotations.ids))
    if name not in _FIELDS:
        known = ", ".join(map(repr, ["image_id", *_FIELDS]))
        raise ValueError(f"target_keys may have {known}, but not {name!r}")
    if name == "masks":
        _mask_codec()
    field, convert = _FIELDS[name]
    return field, _Converted(functools.partial(convert, annotations))


class _Converted(Values):
    for_each_box = True

    def __init__(self, convert: Callable[[int], Any]) -> None:
        self.steps = (Step(convert, Where.CPU),)

    def take(self, rows: Rows) -> Sequence[Any]:
        numbers: list[int] = rows.tolist()
        return numbers


def _entries(key: str, annotations: CocoAnnotations, row: int) -> list[Any]:
    try:
        return [annotation[key] for annotation in annotations.of(row)]
    except KeyError:
        raise ValueError(f"an annotation of image {annotations.ids[row]} has no {key!r}") from None


def _numbers(key: str, dtype: DTypeLike, annotations: CocoAnnotations, row: int) -> NDArray[Any]:
    return np.array(_entries(key, annotations, row), dtype)


def _boxes(annotations: CocoAnnotations, row: int) -> NDArray[np.float32]:
    return np.asarray(Boxes(_numbers("bbox", np.float32, annotations, row), "xywh"))


def _masks(annotations: CocoAnnotations, row: int) -> NDArray[np.uint8]:
    height, width = annotations.sizes[row].tolist()
    if not (height and width):
        raise ValueError(f"image {annotations.ids[row]} has no height and width for its masks")
    shapes, codec = _entries("segmentation", annotations, row), _mask_codec()
    masks = np.zeros((len(shapes), height, width), np.uint8)
    for mask, shape in zip(masks, shapes, strict=True):
        if isinstance(shape, list):
            # Fewer than three points enclose nothing, and pycocotools would take two for a box.
            if polygons := [points for points in shape if len(points) >= 6]:
                mask[...] = codec.decode(codec.merge(codec.frPyObjects(polygons, height, width)))
        elif isinstance(shape["counts"], list):
            mask[...] = codec.decode(codec.frPyObjects(shape, height, width))
        else:
            mask[...] = codec.decode(shape)
    return masks


def _mask_codec() -> Any:
    return import_extra("pycocotools.mask", extra="coco", needed_for="drawing COCO's masks")


_FIELDS: dict[str, tuple[fields.Field, Convert]] = {
    "boxes": (fields.Boxes("bbox", "xywh", frame="stored"), _boxes),
    "labels": (fields.Label("category_id"), functools.partial(_numbers, "category_id", np.int64)),
    "masks": (fields.Mask("segmentation", frame="stored"), _masks),
    "area": (fields.Numbers("area"), functools.partial(_numbers, "area", np.float32)),
    "iscrowd": (fields.Column("iscrowd"), functools.partial(_numbers, "iscrowd", np.int64)),
}
