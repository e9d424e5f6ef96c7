"""A tar parser that is fed bytes as they arrive."""

from collections.abc import Iterator

import numpy as np

from asyncloader import kernels
from asyncloader.storage.archives.tar_headers import (
    BLOCK,
    EXTENSIONS,
    FILES,
    FOLDER,
    ZEROS,
    TarHeaders,
)

# Loading the kernel takes as long as thousands of headers do, so it waits for many small files.
_MANY_FILES, _MANY_BYTES = 64, 256 << 10


class Archive(TarHeaders):
    """Finds the files in a stream."""

    def __init__(self, max_file_bytes: int) -> None:
        super().__init__()
        self._max_file_bytes = max_file_bytes
        self._parts: list[bytes] = []  # not parsed yet; starts at a header
        self._missing = BLOCK  # how much more it takes to get any further
        self._has_small_files = False

    def feed(self, data: bytes) -> Iterator[tuple[str, bytes | None]]:
        """The name and content of each file that `data` completes. Links have no content."""
        if self._end_bytes:
            self._check_end(data)
            return
        self._parts.append(data)
        self._missing -= len(data)
        if self._missing > 0:
            return
        data = b"".join(self._parts)
        position, length, count = 0, len(data), 0
        while (end := position + BLOCK) <= length:
            header = data[position:end]
            if header == ZEROS and not self._extended:
                self._offset += position
                self._parts = []
                self._check_end(data[position:])
                return
            size = self._checked_size(header, position)
            kind, start = header[156], end
            if size > self._max_file_bytes and kind not in EXTENSIONS:
                raise too_large(self._name(header), size, self._max_file_bytes)
            end += size + -size % BLOCK
            if end > length:
                break
            if kind in EXTENSIONS:
                self._extend(kind, data[start : start + size], position)
            else:
                name = self._name(header)
                self._end_entry()
                if kind != FOLDER:
                    yield name, data[start : start + size] if kind in FILES else None
                count += 1
                if count == (1 if self._has_small_files else _MANY_FILES) and length >= _MANY_BYTES:
                    self._has_small_files = True
                    end, files = self._ordinary_files(data, end)
                    yield from files
            position = end
        self._offset += position
        self._parts = [data[position:]]
        self._missing = end - length

    def finish(self) -> None:
        self._check_whole(self._offset + sum(map(len, self._parts)) + self._end_bytes)

    def _ordinary_files(self, data: bytes, start: int) -> tuple[int, Iterator[tuple[str, bytes]]]:
        """Where the run of them ends that begins at `start`, and its files."""
        limit = min(self._max_file_bytes, len(data))
        end, names, starts, stops = kernels.tar_files.find(np.frombuffer(data, "u1"), start, limit)
        contents = [data[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        texts = str(names.data, "utf-8", "surrogateescape").split("\0")[:-1]
        return end, zip(texts, contents, strict=True)

    def _pax_size(self, digits: bytes, position: int) -> int | None:
        if (size := super()._pax_size(digits, position)) and size >= 8 << 30:
            raise ValueError("it holds a file of 8 GiB or more, which is not supported")
        return size


def too_large(name: str, size: int, limit: int) -> ValueError:
    return ValueError(f"{name!r} takes at least {size:,} bytes, but max_sample_bytes is {limit:,}")
