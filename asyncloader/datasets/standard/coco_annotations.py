"""A COCO annotation file, held in a few arrays instead of millions of Python objects."""

import json
import pickle
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from asyncloader.index.arrays import from_strings


class _Packed(NamedTuple):
    image_id: Any
    start: int
    """Where the pickled annotation begins."""


class CocoAnnotations:
    """The images in the order of their ids, each with its annotations in the file's order."""

    def __init__(self, data: bytes, source: str) -> None:
        try:
            document, annotations, contents = _parse(data)
            names = {image["id"]: image["file_name"] for image in document["images"]}
            sizes = {i["id"]: _size_of(i) for i in document["images"]}
            categories = {c["id"]: c["name"] for c in document.get("categories") or []}
            self.ids: list[Any] = sorted(names)
        except KeyError as error:
            raise ValueError(f"{source} is not in COCO's format: {error} is missing") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{source} is not in COCO's format: {error}") from None
        if len(names) < len(document["images"]):
            raise ValueError(f"{source} gives several images the same id")
        self.file_names = from_strings([str(names[image_id]) for image_id in self.ids])
        self.sizes = np.array([sizes[image_id] for image_id in self.ids], np.int64)
        """Each image's height and width, or zeros where the file does not say."""
        self.categories: dict[int, str] = dict(sorted(categories.items()))

        by_image = defaultdict(list)
        for image_id, start in annotations:
            by_image[image_id].append(start)
        if by_image and names and by_image.keys().isdisjoint(names):
            raise ValueError(
                f"no annotation in {source} belongs to an image: they have an image_id like "
                f"{annotations[0].image_id!r}, and images an id like {self.ids[0]!r}"
            )
        groups = [by_image[image_id] for image_id in self.ids]
        self._firsts = np.cumsum([0, *map(len, groups)])
        self._starts = np.array([start for group in groups for start in group], np.int64)
        self._contents = np.frombuffer(contents, np.uint8)

    def of(self, row: int) -> list[dict[str, Any]]:
        """An image's annotations, as new objects that the caller may change."""
        starts = self._starts[self._firsts[row] : self._firsts[row + 1]].tolist()
        contents = self._contents.data
        return [pickle.loads(contents[start:]) for start in starts]


def _size_of(image: dict[str, Any]) -> tuple[int, int]:
    try:
        return int(image["height"]), int(image["width"])
    except (KeyError, TypeError, ValueError):
        return 0, 0


def _parse(data: bytes) -> tuple[dict[str, Any], list[_Packed], bytearray]:
    contents = bytearray()
    packed_count = 0

    def pack(annotation: dict[str, Any]) -> _Packed:
        packed = _Packed(annotation["image_id"], len(contents))
        contents.extend(pickle.dumps(annotation))
        return packed

    # Packing while parsing keeps a polygon's floats from piling up, and lets other threads run.
    def pack_early(value: dict[str, Any]) -> Any:
        nonlocal packed_count
        if "image_id" not in value:
            return value
        packed_count += 1
        return pack(value)

    document = json.loads(data, object_hook=pack_early)
    annotations = document.get("annotations", []) if isinstance(document, dict) else None
    if annotations is None or [type(a) for a in annotations] != [_Packed] * packed_count:
        document = json.loads(data)  # something besides the annotations has an image_id
        if not isinstance(document, dict):
            raise ValueError("it must be an object with images and annotations")
        contents.clear()
        annotations = [pack(annotation) for annotation in document.get("annotations") or []]
    return document, annotations, contents
