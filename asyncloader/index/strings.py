"""Quick looks at Arrow strings, straight at their buffers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.index.arrays import from_strings, to_numpy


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


def is_visible_ascii(strings: pa.Array) -> bool:
    return bool(bytes_of(strings).view(np.int8).min(initial=127) > ord(" "))


def stripped(strings: pa.Array) -> pa.Array:
    return strings if is_visible_ascii(strings) else pc.utf8_trim_whitespace(strings)


def matching(strings: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return to_numpy(pc.match_substring_regex(strings, pattern))


def equal_to(strings: pa.Array, text: str) -> NDArray[np.bool_]:
    return to_numpy(pc.equal(strings, from_strings([text])[0]))


def as_text(column: pa.Array) -> pa.Array:
    """A column of any simple type as stripped strings, with nulls empty."""
    text = column.cast(pa.string())
    return stripped(text.fill_null(from_strings([""])[0]) if text.null_count else text)
