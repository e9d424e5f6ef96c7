"""The path column: checked, tidied and gathered into one Arrow array."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncloader.datasets.index.source import IndexFile, Lines
from asyncloader.datasets.index.strings import bytes_of, is_empty, matching, offsets_of
from asyncloader.storage import is_remote, redact

_URL = r"^[A-Za-z][A-Za-z0-9+.-]+://"
_ABSOLUTE = r"^(/|~|[A-Za-z]:|(?i:file):)"
_CLIMBING = r"|(^|/)\.\.[. ]*(/|$)"


class PathColumn:
    """One array, unlike the chunks that it is built from, gives a batch's rows in constant time."""

    def __init__(self, file: IndexFile, base: str) -> None:
        self._file = file
        self.local = not is_remote(base)
        self._forbidden = ""
        if is_remote(file.uri):
            self._forbidden = _ABSOLUTE + ("" if is_remote(base) else _CLIMBING)
        # These grow in place, so the peak of memory stays near the final size.
        self._data = bytearray()
        self._offsets = bytearray(4)
        self._large = False

    def add(self, lines: Lines, cells: pa.Array) -> None:
        self._refuse(lines, cells, is_empty(cells), "the path is empty")
        data = bytes_of(cells)
        if data.min(initial=255) < ord(" "):
            problem = (
                "the path {} holds a line break or a control character; is a quote not closed?"
            )
            self._refuse(lines, cells, matching(cells, r"[\x00-\x1f]"), problem)
        if self.local and (data == ord(":")).any():
            self.local = not matching(cells, _URL).any()
        if (data == ord("\\")).any():
            forward = pc.replace_substring(cells, "\\", "/")
            cells = pc.if_else(matching(cells, _URL), cells, forward)
        if self._forbidden:
            local = matching(cells, self._forbidden)
            if local.any():
                local = local & ~matching(cells, _URL) | matching(cells, "^(?i:file):")
            problem = "a remote index cannot name the local file {}; to allow it, save a local copy"
            self._refuse(lines, cells, local, problem)
        self._append(cells)

    def finish(self) -> pa.Array:
        kind, size = (pa.large_string(), 8) if self._large else (pa.string(), 4)
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._data)]
        return pa.Array.from_buffers(kind, len(self._offsets) // size - 1, buffers)

    def _append(self, cells: pa.Array) -> None:
        offsets = offsets_of(cells).astype(np.int64)
        ends = offsets[1:] + (len(self._data) - offsets[0])
        self._data += bytes_of(cells).data
        if len(self._data) >= 1 << 31 and not self._large:
            self._offsets = bytearray(np.frombuffer(self._offsets, np.int32).astype(np.int64).data)
            self._large = True
        self._offsets += (ends if self._large else ends.astype(np.int32)).data

    def _refuse(self, lines: Lines, cells: pa.Array, faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            row = int(faulty.argmax())
            raise self._file.error(
                lines[row], problem.format(repr(redact(cells[row].as_py())[:80]))
            )
