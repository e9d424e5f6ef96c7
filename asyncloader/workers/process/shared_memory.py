"""Packed values in files that live in memory and have no name.

Such a file does not count against /dev/shm, and vanishes with the last process that has it open.
macOS and Windows have no such files, so there a temporary file serves.
"""

import itertools
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Sequence

import numpy as np

from asyncloader.runtime.memory import allocate
from asyncloader.runtime.offsets import read_at, write_at
from asyncloader.workers.pickling import Packed

_ALIGNMENT = 64


class SharedFile:
    """A value is stored as its pickle and then its buffers, and found again by their sizes."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = _create() if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor).atexit = False

    def write(self, packed: Packed, start: int) -> None:
        parts = packed.pickled, *packed.buffers
        for part, offset in zip(parts, _offsets(sizes_of(packed), start), strict=False):
            write_at(self.descriptor, memoryview(part), offset)

    def copy_out(self, sizes: Sequence[int], start: int) -> Packed:
        """The value in this process's own memory, which is the user's to keep."""
        parts = [allocate((size,), np.uint8).data for size in sizes]
        for part, offset in zip(parts, _offsets(sizes, start), strict=False):
            if read_at(self.descriptor, part, offset) < len(part):
                raise EOFError("a worker's shared memory ends in the middle of a batch")
        return Packed(parts[0], parts[1:])

    def map(self, sizes: Sequence[int]) -> Packed:
        """The value in pages that all processes share, until one of them writes to a page."""
        pages = memoryview(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_COPY))
        parts = [pages[at : at + size] for size, at in zip(sizes, _offsets(sizes, 0), strict=False)]
        return Packed(parts[0], parts[1:])


class Space:
    """Which stretches of a file are in use. The lowest gap is reused, so its pages are warm."""

    def __init__(self) -> None:
        self._ends: dict[int, int] = {}

    def take(self, sizes: Sequence[int]) -> int:
        start, length = 0, _offsets(sizes, 0)[-1]
        for taken, end in sorted(self._ends.copy().items()):
            if start + length <= taken:
                break
            start = end
        self._ends[start] = start + length
        return start

    def free(self, start: int) -> None:
        """Safe beside a `take` on another thread."""
        del self._ends[start]


def sizes_of(packed: Packed) -> list[int]:
    return [len(packed.pickled), *map(len, packed.buffers)]


def _offsets(sizes: Sequence[int], start: int) -> list[int]:
    return list(itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=start))


def _create() -> int:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.memfd_create("asyncloader")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
