"""The kinds that a dataset declares for its samples' values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from asyncloader.transforms.image_types import is_tv_tensor
from asyncloader.transforms.kinds import Kind
from asyncloader.transforms.marks import Boxes, Data, Marked, Mask
from asyncloader.transforms.paths import Path, entries, replaced, walk


class DeclaredKinds:
    """A kind for each key of a dict, or for each position of a tuple."""

    def __init__(self, kinds: Mapping[Any, Kind] | Sequence[Kind]) -> None:
        self._by_name = isinstance(kinds, Mapping)
        self.kinds: dict[Any, Kind] = dict(entries(kinds))

    def keys_of(self, *kinds: Kind) -> list[Any]:
        return [key for key, kind in self.kinds.items() if kind in kinds]

    def only_image(self) -> Path | None:
        """Where the image is, unless other images, masks or boxes must follow its changes."""
        keys = self.keys_of(Kind.IMAGE)
        return (keys[0],) if len(keys) == 1 and not self.keys_of(Kind.MASK, Kind.BOXES) else None

    def mark_again(self, sample: Any) -> Any:
        """Restore the marks that a user's step dropped, as `np.where(mask == 255, 0, mask)` does.

        A step may have put other values at a tuple's positions, so there the shape must fit too.
        """
        if self._by_name != isinstance(sample, Mapping):
            return sample
        values = dict(entries(sample))
        if not self._by_name and len(values) != len(self.kinds):
            return sample
        changes: dict[Path, Any] = {}
        for key, value in values.items():
            kind = self.kinds.get(key)
            if value is None or isinstance(value, Marked) or is_tv_tensor(value):
                continue
            shape = value.shape if isinstance(value, np.ndarray) else ()
            if kind is Kind.MASK and (self._by_name or len(shape) == 2):
                changes[key,] = Mask(value)
            elif kind is Kind.BOXES and (self._by_name or shape[1:] == (4,)):
                changes[key,] = Boxes(value)
            elif kind in (Kind.OTHER, Kind.BOX_LABELS) and self._by_name and len(shape) > 1:
                changes[key,] = value.view(Data)
        return replaced(sample, changes)


def unmarked(sample: Any) -> Any:
    """The sample with plain arrays, as batches hold them."""
    marked = {at: np.asarray(value) for at, value in walk(sample) if isinstance(value, Marked)}
    return replaced(sample, marked)
