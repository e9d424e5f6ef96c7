"""Torch tensors, for programs that have imported torch."""

from typing import Any

import numpy as np

from asyncloader.runtime.torch import imported_torch


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(imported_torch(), "Tensor", ()))


def as_tensor(value: Any) -> Any:
    """A numeric array as a tensor that shares its memory where torch can; anything else as is."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufc":
        return value
    array = np.asarray(value)
    if not (array.flags.writeable and array.dtype.isnative) or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return imported_torch().from_numpy(array)
