"""The files that hold the entries' bytes.

A segment has one writer, who only appends, and it is deleted whole. So bytes that a reader has
mapped never change, and nobody needs a lock to read them.
"""

import contextlib
import os
import re
import secrets
from pathlib import Path

import pyarrow as pa

MAGIC = b"asyncloader cache segment 1\n"
ALIGNMENT = 64
_NAME = re.compile(r"[0-9a-f]{24}\.segment")


def padded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def segment_names(folder: Path) -> list[str]:
    return [name for name in os.listdir(folder) if _NAME.fullmatch(name)]


def delete_segment(folder: Path, name: str, *, listed: bool) -> bool:
    """Delete a file if it is ours: the catalogue `listed` it, or it starts as segments do.

    False if it is still there, as it is on Windows while any process has it mapped.
    """
    if not _NAME.fullmatch(name):
        return True
    with contextlib.suppress(OSError):
        with open(folder / name, "rb") as file:
            ours = listed or file.read(len(MAGIC)) == MAGIC
        if ours:
            os.unlink(folder / name)
    return not os.path.isfile(folder / name)


class Writer:
    """A new segment, for one thread at a time."""

    def __init__(self, folder: Path) -> None:
        self.name = f"{secrets.token_hex(12)}.segment"
        self.path = folder / self.name
        self.end = padded(len(MAGIC))

    def create(self) -> None:
        with open(self.path, "xb") as file:
            file.write(MAGIC)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Write at `end`, which moves only once the catalogue lists what was written."""
        with open(self.path, "r+b") as file:
            file.seek(self.end)
            file.write(data)

    def take_back(self) -> None:
        with contextlib.suppress(OSError):
            os.truncate(self.path, self.end)


class Mapping:
    """A segment in memory as it was at one time, and the entries that were found intact in it."""

    def __init__(self, path: Path) -> None:
        self.state = _state(path)
        # Unlike the mmap module, this keeps no descriptor open, and a cache has many segments.
        with pa.memory_map(os.fspath(path)) as file:
            self.memory = memoryview(file.read_buffer()).toreadonly()
        self.path = path
        self.intact: set[int] = set()

    def is_current(self) -> bool:
        return _state(self.path) == self.state


class Mappings:
    """A process's mapped segments. Threads race on them, which at worst maps a file twice."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._mapped: dict[str, Mapping] = {}
        self._trusted: dict[str, Mapping] = {}

    def recheck(self) -> None:
        """Compare each mapping with its file before its next use."""
        self._trusted = {}

    def covering(self, name: str, end: int) -> Mapping:
        """A segment's mapping, which is made anew if it stops short of `end`."""
        mapping = self._trusted.get(name)
        if mapping is None or end > len(mapping.memory):
            mapping = self._mapped.get(name)
            if not (mapping and mapping.is_current()):
                mapping = Mapping(self._folder / os.path.basename(name))
            self._mapped[name] = self._trusted[name] = mapping
        return mapping

    def drop(self, name: str) -> None:
        self._mapped.pop(name, None)
        self._trusted.pop(name, None)

    def drop_deleted(self) -> None:
        """An evicted file keeps its room on the disk for as long as it is mapped."""
        for name, mapping in self._mapped.copy().items():
            if not mapping.path.exists():
                self.drop(name)


def _state(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
