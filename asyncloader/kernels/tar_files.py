"""A run of ordinary files in a tar archive.

It stops before whatever is unusual, damaged or not whole, and leaves that to `TarHeaders`.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, borrowing, kernel

Bytes = Annotated[NDArray[np.uint8], array(np.uint8, 1)]
Positions = NDArray[np.int64]

_BLOCK = 512
_SIZE, _CHECKSUM, _KIND, _PREFIX, _NAME_BYTES = 124, 148, 156, 345, 100
_FILE, _PAX, _LONG_NAME, _ZERO, _SPACE, _NEWLINE = b"0xL0 \n"
_PATH = np.frombuffer(b"path=", np.uint8)
_TIME = np.frombuffer(b"time=", np.uint8)
_LONGEST_EXTENSION = 4096


@kernel
def find(data: Bytes, at: int, most_bytes: int) -> tuple[int, Bytes, Positions, Positions]:
    """From the header at `at`: where the run ends, its names with a zero after each, and where
    the contents start and stop."""
    room = (len(data) - at) // _BLOCK
    starts, stops = np.empty(room, np.int64), np.empty(room, np.int64)
    names = np.empty(room * (_NAME_BYTES + 1), np.uint8)
    count = filled = 0
    while True:
        header, name, name_end = at, 0, 0
        size = _whole_size(data, header)
        if 0 <= size <= _LONGEST_EXTENSION and data[header + _KIND] != _FILE:
            name, name_end = _extension(data, data[header + _KIND], header + _BLOCK, size)
            header += _BLOCK + size + -size % _BLOCK
            size = _whole_size(data, header) if name >= 0 else -1
        if not 0 <= size <= most_bytes or data[header + _KIND] != _FILE:
            break
        if not name:
            if data[header + _PREFIX]:
                break
            name, name_end = header, _first_zero(data, header, header + _NAME_BYTES)
        if filled + name_end - name >= len(names):
            break
        for letter in range(name, name_end):
            names[filled + letter - name] = data[letter]
        filled += name_end - name + 1
        names[filled - 1] = 0
        starts[count], stops[count] = header + _BLOCK, header + _BLOCK + size
        count += 1
        at = header + _BLOCK + size + -size % _BLOCK
    return at, names[:filled], starts[:count], stops[:count]


@borrowing
def _whole_size(data: Bytes, header: int) -> int:
    """The size that a sound header gives, if all of its content is there; else -1."""
    if header + _BLOCK > len(data):
        return -1
    block, total = data[header : header + _BLOCK], 8 * _SPACE
    for place in range(_BLOCK):
        total += block[place]
    for place in range(_CHECKSUM, _CHECKSUM + 8):
        total -= block[place]
    size = _octal(block, _SIZE, _SIZE + 12)
    is_whole = header + _BLOCK + size + -size % _BLOCK <= len(data)
    return size if is_whole and total == _octal(block, _CHECKSUM, _CHECKSUM + 8) else -1


@borrowing
def _octal(block: Bytes, start: int, stop: int) -> int:
    """-1 unless it is digits, and then only zeros and spaces."""
    number, at = 0, start
    while at < stop and _ZERO <= block[at] < _ZERO + 8:
        number, at = 8 * number + block[at] - _ZERO, at + 1
    for place in range(at, stop):
        if block[place] and block[place] != _SPACE:
            return -1
    return number if at > start else -1


@borrowing
def _extension(data: Bytes, kind: int, at: int, size: int) -> tuple[int, int]:
    """Where the name is that it gives the next file: 0 if it gives none, and -1 if it is unusual.

    A pax header is records of `LENGTH KEY=VALUE` and a newline. Usual keys are `path` and times.
    """
    stop, name, name_end = at + size, 0, 0
    if kind == _LONG_NAME and _first_zero(data, at, stop) == stop - 1:
        return at, stop - 1
    while kind == _PAX and at < stop:
        length, key = 0, at
        while key < min(stop, at + 4) and _ZERO <= data[key] < _ZERO + 10:
            length, key = 10 * length + data[key] - _ZERO, key + 1
        key, end = key + 1, at + length
        if not key + 6 < end <= stop or data[key - 1] != _SPACE or data[end - 1] != _NEWLINE:
            break
        if _holds(data, key, _PATH) and _first_zero(data, key, end) == end:
            name, name_end = key + len(_PATH), end - 1
        elif not _holds(data, key + 1, _TIME):
            break
        at = end
    return (name, name_end) if kind == _PAX and at == stop else (-1, -1)


@borrowing
def _holds(data: Bytes, at: int, text: Bytes) -> bool:
    alike = 0
    while alike < len(text) and data[at + alike] == text[alike]:
        alike += 1
    return alike == len(text)


@borrowing
def _first_zero(data: Bytes, at: int, stop: int) -> int:
    while at < stop and data[at]:
        at += 1
    return at
