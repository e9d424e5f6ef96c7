"""Text that is nothing but integers, which are smaller to hold and need no further checks."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from asyncloader.index.arrays import from_numpy
from asyncloader.index.strings import bytes_of, offsets_of

_MINUS, _ZERO = b"-0"
_MOST_DIGITS = 18  # any such number fits in 64 bits


def as_integers(strings: pa.Array) -> pa.Array | None:
    offsets = offsets_of(strings)
    offsets = offsets.astype(np.intp) - offsets[0]
    return integers_in(bytes_of(strings), offsets[:-1], offsets[1:])


def integers_in(
    data: NDArray[np.uint8], starts: NDArray[Any], ends: NDArray[Any]
) -> pa.Array | None:
    """The cells between `starts` and `ends`, if each is as Python prints it: not 007, +7 or -0."""
    lengths = ends - starts
    if not len(lengths) or lengths.min() < 1:
        return None
    firsts = data.take(starts, mode="clip")
    if signed := (negative := firsts == _MINUS).any():
        lengths, firsts = lengths - negative, data.take(starts + negative, mode="clip")
    if (most := int(lengths.max())) > _MOST_DIGITS:
        return None
    lengths = lengths.astype(np.uint8)
    if not lengths.all() or ((firsts == _ZERO) & ((lengths > 1) | negative)).any():
        return None
    numbers, places = np.zeros(len(lengths), np.min_scalar_type(-(10**most))), ends - most
    for left in range(most, 0, -1):
        digits = (data.take(places, mode="clip") - _ZERO) * (lengths >= left)
        if digits.max() > 9:
            return None
        numbers *= 10
        numbers += digits.view(np.int8)
        places += 1
    return from_numpy(np.where(negative, -numbers, numbers) if signed else numbers)
