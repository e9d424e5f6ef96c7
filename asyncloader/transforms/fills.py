"""The `fill` argument: what goes where a transform has no pixels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from asyncloader.transforms.canvas import Fill
from asyncloader.transforms.image_types import tv_tensors
from asyncloader.transforms.marks import Mask

Fills = Fill | Mapping[Any, Fill | None] | None


def image_and_mask_fills(fill: Fills) -> tuple[Fill, Fill]:
    if not isinstance(fill, Mapping):
        return _plain(fill), _plain(fill)
    mask_types = (Mask, getattr(tv_tensors(), "Mask", Mask))
    by_type = {key: _plain(value) for key, value in fill.items()}
    others = by_type.pop("others", 0)
    masks = {value for key, value in by_type.items() if key in mask_types} or {others}
    images = {value for key, value in by_type.items() if key not in mask_types} or {others}
    if len(masks) > 1 or len(images) > 1 or not all(isinstance(key, type) for key in by_type):
        raise ValueError(
            f'fill takes one value for masks and one for images, as in {{Mask: 255, "others": 0}}, '
            f"not {fill!r}"
        )
    return images.pop(), masks.pop()


def _plain(fill: Fill | None) -> Fill:
    if fill is None:
        return 0
    return tuple(np.ravel(fill).tolist()) if np.ndim(fill) else fill
