"""The path column: checked, tidied and gathered into one Arrow array."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncloader.index.arrays import GrowingArray, from_offsets
from asyncloader.index.source import IndexFile, Lines
from asyncloader.index.strings import bytes_of, is_empty, matching, offsets_of
from asyncloader.storage import is_remote, redact

_NARROW_BYTES = (1 << 31) - 1  # what offsets of 32 bits reach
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
        self._data = GrowingArray(np.uint8)
        self._offsets = GrowingArray(np.int32)
        self._offsets.extend(np.zeros(1))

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
            cells = pc.if_else(pc.match_substring_regex(cells, _URL), cells, forward)
        if self._forbidden:
            local = matching(cells, self._forbidden)
            if local.any():
                local = local & ~matching(cells, _URL) | matching(cells, "^(?i:file):")
            problem = "a remote index cannot name the local file {}; to allow it, save a local copy"
            self._refuse(lines, cells, local, problem)
        self._append(cells)

    def finish(self) -> pa.Array:
        kind = pa.string() if self._offsets.dtype == np.int32 else pa.large_string()
        return from_offsets(kind, self._offsets.values(), self._data.values())

    def _append(self, cells: pa.Array) -> None:
        offsets = offsets_of(cells)
        shift = len(self._data) - int(offsets[0])
        self._data.extend(bytes_of(cells))
        if len(self._data) > _NARROW_BYTES and self._offsets.dtype == np.int32:
            narrow, self._offsets = self._offsets, GrowingArray(np.int64)
            self._offsets.extend(narrow.values())
        self._offsets.extend(np.add(offsets[1:], shift, dtype=self._offsets.dtype))

    def _refuse(self, lines: Lines, cells: pa.Array, faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            row = int(faulty.argmax())
            raise self._file.error(
                lines[row], problem.format(repr(redact(cells[row].as_py())[:80]))
            )
