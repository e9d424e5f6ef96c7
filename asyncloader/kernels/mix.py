"""Mixing the samples of a batch."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, kernel

Floats = Annotated[NDArray[np.float32], array(np.float32, 2)]
FloatsOut = Annotated[NDArray[np.float32], array(np.float32, 2, writable=True)]


@kernel
def with_previous(rows: Floats, share: float, out: FloatsOut) -> None:
    """Each row times `share`, and the row before it for the rest. The last is before the first."""
    own, other = np.float32(share), np.float32(1 - share)
    for row in range(len(rows)):
        for i in range(rows.shape[1]):
            out[row, i] = own * rows[row, i] + other * rows[row - 1, i]
