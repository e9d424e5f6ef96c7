"""Arrays whose last step is left to collating, which writes them straight into the batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


class Deferred(ABC):
    """An array that is not computed yet. Only `default_collate` ever receives one."""

    __slots__ = ("dtype", "shape")

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    is_tensor = False
    """Whether it stands for a tensor, and so makes its batch one of tensors."""

    @classmethod
    @abstractmethod
    def write_all(cls, items: Sequence[Self], out: NDArray[Any]) -> None:
        """Compute `items[i]` into `out[i]`. The items share a class, a shape and a dtype."""

    def compute(self) -> NDArray[Any]:
        out = np.empty((1, *self.shape), self.dtype)
        self.write_all([self], out)
        return out.reshape(self.shape)
