"""A recipe behind a table of indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncloader.datasets.recipe import Delegating, Recipe, as_list
from asyncloader.runtime.indices import checksum, index_array


class Remapped(Delegating):
    """Loads `indices[i]` of another recipe for `i`. Only locating differs, so it is as fast."""

    def __init__(self, inner: Recipe, indices: Any) -> None:
        super().__init__(inner)
        self._indices = indices
        self.bulk = inner.bulk and Remapped(inner.bulk, indices)

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        return self._inner.locate(self._look_up(indices))

    def describe(self, index: Any) -> str:
        (inner,) = as_list(self._look_up([index]))
        return ", ".join(
            filter(None, [f"index {inner!r} of the whole", self._inner.describe(inner)])
        )

    def fingerprint(self) -> str:
        return f"{self._inner.fingerprint()}[{checksum(index_array(self._indices))}]"

    def _look_up(self, indices: Any) -> Any:
        table = self._indices
        if hasattr(table, "dtype"):
            return np.asarray(table)[indices]
        return [
            [table[i] for i in index] if isinstance(index, list) else table[index]
            for index in as_list(indices)
        ]
