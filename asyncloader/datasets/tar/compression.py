"""Decompressing a stream in steps of bounded size."""

import bz2
import lzma
from collections.abc import Callable, Iterator
from typing import Any

from isal import igzip_lib

STEP = 1 << 20
"""The most bytes that one step gives, however well the input was compressed."""

_FORMATS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b\x08": lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP),
    b"\xfd7zXZ\0": lambda: lzma.LZMADecompressor(memlimit=256 << 20),
    **{b"BZh%d1AY&SY" % level: bz2.BZ2Decompressor for level in range(1, 10)},
}


class Inflater:
    """Undoes gzip, bzip2 or xz, as the stream's first bytes say. Anything else passes through."""

    def __init__(self, start: bytes) -> None:
        self._new = next((new for magic, new in _FORMATS.items() if start.startswith(magic)), None)
        self._member: Any = None  # parallel compressors write many members, one after another

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._new is None:
            yield data
            return
        while True:
            if self._member is None:
                if not (data := data.lstrip(b"\0")):  # members may be padded
                    return
                self._member = self._new()
            try:
                step = self._member.decompress(data, STEP)
            except Exception as error:  # each library has its own type
                raise ValueError(f"the compressed data is damaged ({error})") from error
            yield step
            data = b""
            if self._member.eof:
                data, self._member = self._member.unused_data, None
            elif self._member.needs_input:
                return

    def finish(self) -> None:
        if self._member is not None:
            raise ValueError("the compressed data is truncated")
