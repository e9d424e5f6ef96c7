"""Arrays whose last step is left to collating, which writes them straight into the batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np


class Deferred(ABC):
    """An array that is not computed yet. Only `default_collate` ever receives one."""

    __slots__ = ("dtype", "shape")

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    is_tensor = False
    """Whether it stands for a tensor, and so makes its batch one of tensors."""

    @classmethod
    @abstractmethod
    def stack(cls, items: Sequence[Self]) -> Any:
        """The batch of `items`, which share a class, a shape and a dtype."""

    @abstractmethod
    def compute(self) -> Any:
        """This one's values."""
