"""An index file, wherever it lies, and what its formats have in common."""

import contextlib
import gzip
import io
import itertools
import os
import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from asyncloader.runtime.loop import run_blocking
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage import Reader, is_remote, redact

BLOCK_CHARACTERS = 1 << 20
HEAD_ROWS = 200
REMOTE_BYTES = 4 << 30
"""The largest remote index, packed or unpacked, unless the reader's `max_bytes` is larger."""

_BOM = "\ufeff"

Lines = NDArray[np.int64]


class IndexFileError(ValueError):
    """An index file that cannot be read without losing or guessing something."""


@dataclass
class IndexFile:
    uri: str
    reader: Reader
    encoding: str = "utf-8"
    unit: str = "line"
    """What the file's format counts in."""

    def place(self, line: int | np.integer[Any] | None = None) -> str:
        return redact(self.uri) + ("" if line is None else f", {self.unit} {line}")

    def error(self, line: int | np.integer[Any] | None, problem: str) -> IndexFileError:
        return IndexFileError(f"{self.place(line)}: {problem}")

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, seekable. A remote file is spooled to disk, to spare memory."""
        remote = is_remote(self.uri)
        with tempfile.TemporaryFile() if remote else open(self.uri, "rb") as file:
            if remote:
                run_blocking(self._download(file))
                file.seek(0)
            elif not file.seekable():
                raise self.error(None, "an index cannot be a pipe; save it as a file")
            if starts_with(file, b"\x1f\x8b"):
                with gzip.open(file) as unpacked:
                    if remote:
                        self._check_size(unpacked.seek(self._most_bytes + 1))
                        unpacked.rewind()
                    yield cast(IO[bytes], unpacked)
            else:
                yield file

    @contextlib.contextmanager
    def as_text(self, file: IO[bytes], newline: str | None = None) -> Iterator[IO[str]]:
        try:
            with io.TextIOWrapper(file, self.encoding, newline=newline) as text:
                yield text
        except UnicodeError as error:
            raise self.error(
                None,
                f"this is not {self.encoding} text ({getattr(error, 'reason', error)}); pass its "
                "encoding, such as encoding='cp1252' or encoding='utf-16'",
            ) from None

    @property
    def _most_bytes(self) -> int:
        return max(REMOTE_BYTES, self.reader.options.max_bytes)

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise self.error(
                None,
                f"a remote index may have {self._most_bytes:,} bytes, and this one has more; "
                "raise max_bytes= past that, or save a local copy",
            )

    async def _download(self, file: IO[bytes]) -> None:
        size = 0
        stream = self.reader.stream(self.uri, on_size=self._check_size)
        async with contextlib.aclosing(stream) as chunks:
            async for chunk in chunks:
                size += len(chunk)
                self._check_size(size)
                await blocking_pool.run(file.write, chunk)


def starts_with(file: IO[bytes], magic: bytes) -> bool:
    start = file.read(len(magic))
    file.seek(0)
    return start == magic


def head_lines(text: IO[str], skipped: int) -> list[str]:
    """Take enough lines to tell the file's layout from."""
    deque(itertools.islice(text, skipped), maxlen=0)
    lines = [text.readline().replace(_BOM, "")]
    filled = 0
    while filled < HEAD_ROWS and (line := text.readline()):
        lines.append(line.replace(_BOM, ""))
        filled += bool(line.strip(" ,;\t\n"))
    return lines


def text_blocks(text: IO[str], start: str) -> Iterator[str]:
    """`start` and then the rest of `text`, in pieces that end with a line."""
    while block := start + text.read(BLOCK_CHARACTERS) + text.readline():
        start = ""
        block = block.replace(_BOM, "")  # files joined end to end have one each
        yield block if block.endswith("\n") else block + "\n"


def absolute(location: str | os.PathLike[str]) -> str:
    """A URL as it is, or a path that a change of working directory does not affect."""
    name = os.fspath(location)
    return name if is_remote(name) else os.path.join(os.getcwd(), os.path.expanduser(name))
