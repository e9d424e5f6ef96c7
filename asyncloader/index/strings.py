"""Quick looks at Arrow strings, straight at their buffers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.index.arrays import from_numpy, from_strings, to_numpy


def offsets_of(strings: pa.Array) -> NDArray[Any]:
    dtype = np.int64 if pa.types.is_large_string(strings.type) else np.int32
    offsets = np.frombuffer(strings.buffers()[1], dtype, strings.offset + len(strings) + 1)
    return offsets[strings.offset :]


def bytes_of(strings: pa.Array) -> NDArray[np.uint8]:
    """All the strings, end to end."""
    offsets = offsets_of(strings)
    return np.frombuffer(strings.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def is_empty(strings: pa.Array) -> NDArray[np.bool_]:
    offsets = offsets_of(strings)
    empty: NDArray[np.bool_] = offsets[1:] == offsets[:-1]
    return empty


def holds_any(strings: pa.Array, characters: bytes) -> bool:
    """`bytes` searches faster than numpy, in copies small enough for the CPU's cache."""
    data, step = bytes_of(strings), 1 << 18
    pieces = (data[start : start + step].tobytes() for start in range(0, len(data), step))
    return any(character in piece for piece in pieces for character in characters)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def stripped(strings: pa.Array) -> pa.Array:
    visible_ascii = bytes_of(strings).view(np.int8).min(initial=127) > ord(" ")
    return strings if visible_ascii else pc.utf8_trim_whitespace(strings)


def matching(strings: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return to_numpy(pc.match_substring_regex(strings, pattern))


def equal_to(strings: pa.Array, text: str) -> NDArray[np.bool_]:
    return to_numpy(pc.equal(strings, from_strings([text])[0]))


def is_missing(cells: pa.Array) -> NDArray[np.bool_]:
    """For stripped strings or numbers."""
    if pa.types.is_integer(cells.type) and not cells.null_count:
        return np.zeros(len(cells), bool)
    return is_empty(cells) if is_text(cells.type) else to_numpy(cells.is_null(nan_is_null=True))


def missing_as_null(cells: pa.Array) -> pa.Array:
    missing = is_missing(cells)
    return cells.take(from_numpy(np.arange(len(cells)), ~missing)) if missing.any() else cells


def as_text(cells: pa.Array) -> pa.Array:
    """Cells of any simple type as stripped strings, with the missing ones empty."""
    if pa.types.is_boolean(cells.type):
        cells = cells.cast(pa.int8())
    elif pa.types.is_floating(cells.type):
        cells = missing_as_null(cells)
    text = cells if is_text(cells.type) else cells.cast(pa.string())
    return stripped(pc.coalesce(text, from_strings([""])[0]) if text.null_count else text)
