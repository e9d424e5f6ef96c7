"""Reading and writing a file at an offset, so that threads and processes can share it."""

import os
import sys

_MOST_AT_ONCE = 1 << 30  # macOS refuses a read or write of 2 GiB or more

if sys.platform == "win32":
    from asyncloader.runtime.windows import pread_into, pwrite
else:

    def pread_into(descriptor: int, buffer: memoryview, offset: int) -> int:
        return os.preadv(descriptor, [buffer], offset)

    def pwrite(descriptor: int, data: memoryview, offset: int) -> int:
        return os.pwrite(descriptor, data, offset)


def read_at(descriptor: int, buffer: memoryview, offset: int) -> int:
    """Fill a flat buffer, unless the file ends first. Returns the number of bytes read."""
    rest = buffer
    while rest and (read := pread_into(descriptor, rest[:_MOST_AT_ONCE], offset)):
        rest, offset = rest[read:], offset + read
    return len(buffer) - len(rest)


def write_at(descriptor: int, data: memoryview, offset: int) -> None:
    while data:
        written = pwrite(descriptor, data[:_MOST_AT_ONCE], offset)
        data, offset = data[written:], offset + written
