"""A table's file, wherever it lies: its bytes, its lines, and its name in errors."""

import codecs
import contextlib
import gzip
import io
import itertools
import os
import re
import tempfile
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self, cast

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from asyncloader.runtime.loop import run_blocking
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage import FileVersion, Reader, is_remote, redact
from asyncloader.storage.archives.paths import file_holding
from asyncloader.storage.ranged import RangedFile
from asyncloader.storage.uris import local_path

BLOCK_BYTES = 2 << 20
HEAD_ROWS = 200
REMOTE_BYTES = 4 << 30
"""The largest remote index, packed or unpacked, unless the reader's `max_bytes` is larger."""

BOM = "\ufeff"
PARQUET = b"PAR1"
_GZIP = b"\x1f\x8b"

Lines = range | NDArray[np.integer[Any]]


class IndexFileError(ValueError):
    """A table that cannot be read without losing or guessing something."""


@dataclass(frozen=True)
class TextOptions:
    """What the user says about a text file. None stands for finding it out."""

    header: bool | None = None
    skip_rows: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        header, mark = self.header, self.delimiter
        if not isinstance(header, bool | None):
            raise TypeError(f"header must be True, False or None, not {header!r}; see skip_rows=")
        if self.skip_rows < 0:
            raise ValueError(f"skip_rows must not be negative, got {self.skip_rows}")
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise ValueError(f"delimiter must be one ASCII character, not {mark!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")


@dataclass
class Origin:
    """Where rows come from, as errors name it."""

    uri: str
    unit: str = field(default="line", kw_only=True)
    """What its format counts in."""

    def place(self, line: int | np.integer[Any] | None = None) -> str:
        return redact(self.uri) + ("" if line is None else f", {self.unit} {line}")

    def error(self, line: int | np.integer[Any] | None, problem: str) -> IndexFileError:
        return IndexFileError(f"{self.place(line)}: {problem}")


@dataclass
class IndexFile(Origin):
    reader: Reader
    encoding: str = "utf-8"
    ranged: FileVersion | None = None
    """Set for Parquet that is remote or in an archive, and is read in parts where it lies."""
    _descriptor: int | None = None
    _digest: str = ""

    @contextlib.contextmanager
    def fetched(self) -> Iterator[Self]:
        """The file, to be opened many times. Text from afar or in an archive is spooled to disk."""
        is_plain_file = not is_remote(self.uri) and file_holding(self.uri) == self.uri
        if self.is_copy or self.ranged or is_plain_file:
            yield self
            return
        if self.uri.partition("?")[0].endswith(".parquet") and (ranged := self._as_parquet()):
            yield ranged
            return
        with tempfile.TemporaryFile() as copy:
            if (digest := run_blocking(self._download(copy))) is None:
                yield replace(self, ranged=run_blocking(self.reader.stat(self.uri)))
                return
            copy.flush()
            file = replace(self, _descriptor=copy.fileno(), _digest=digest)
            with file.open() as data:
                if isinstance(data, gzip.GzipFile):
                    self._check_size(data.seek(self._most_bytes + 1))
            yield file

    @property
    def is_copy(self) -> bool:
        """Whether it is a download, which lasts only as long as the block that `fetched` it."""
        return self._descriptor is not None

    def version(self) -> object:
        """Changes when the content of a fetched file does."""
        if self.ranged:
            return self.ranged
        return self._digest or ((found := os.stat(self.uri)).st_size, found.st_mtime_ns)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, unpacked and seekable. Errors in decoding them get the file's name."""
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(self.fetched())
            if file.ranged:
                data = cast(IO[bytes], RangedFile(self.reader, self.uri, file.ranged))
            else:
                copy = file._descriptor
                data = stack.enter_context(open(copy or self.uri, "rb", closefd=copy is None))
            if not data.seekable():
                raise self.error(None, "an index cannot be a pipe; save it as a file")
            data.seek(0)
            try:
                packed = not file.ranged and starts_with(data, _GZIP)
                yield cast(IO[bytes], stack.enter_context(gzip.open(data)) if packed else data)
            except (pa.ArrowException, gzip.BadGzipFile, zlib.error, EOFError) as error:
                raise self.error(None, f"the file is damaged ({error})") from error
            except UnicodeError as error:
                raise self.error(
                    None,
                    f"this is not {self.encoding} text ({getattr(error, 'reason', error)}); pass "
                    "its encoding, such as encoding='cp1252' or encoding='utf-16'",
                ) from None

    @contextlib.contextmanager
    def open_text(self, newline: str | None = None) -> Iterator[IO[str]]:
        with self.open() as data, io.TextIOWrapper(data, self.encoding, newline=newline) as text:
            yield text

    @property
    def _most_bytes(self) -> int:
        return max(REMOTE_BYTES, self.reader.options.max_bytes)

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise self.error(
                None,
                f"a remote index may have {self._most_bytes:,} bytes, as may one in an archive, "
                "and this one has more; raise max_bytes= past that, or save a local copy",
            )

    def _as_parquet(self) -> Self | None:
        version = run_blocking(self.reader.stat(self.uri))
        is_parquet = RangedFile(self.reader, self.uri, version).read(len(PARQUET)) == PARQUET
        return replace(self, ranged=version) if is_parquet else None

    async def _download(self, file: IO[bytes]) -> str | None:
        """The content's digest; None, at once, if it turns out to be Parquet."""
        size, digest, stated = 0, xxhash.xxh3_64(), [0]
        stream = self.reader.stream(self.uri, on_size=stated.append)
        async with contextlib.aclosing(stream) as chunks:
            async for chunk in chunks:
                if not size and chunk.startswith(PARQUET):
                    return None
                size += len(chunk)
                self._check_size(max(size, *stated))
                digest.update(chunk)
                await blocking_pool.run(file.write, chunk)
        return digest.hexdigest()


def starts_with(file: IO[bytes], magic: bytes) -> bool:
    start = file.read(len(magic))
    file.seek(0)
    return start == magic


def head_lines(text: IO[str], skipped: int) -> list[str]:
    """Take enough lines to tell the file's layout from."""
    deque(itertools.islice(text, skipped), maxlen=0)
    lines = [text.readline().replace(BOM, "")]
    filled = 0
    while filled < HEAD_ROWS and (line := text.readline()):
        lines.append(line.replace(BOM, ""))
        filled += bool(line.strip(" ,;\t\n"))
    return lines


def line_blocks(data: IO[bytes], encoding: str, skipped: int) -> Iterator[bytes]:
    """What follows the first `skipped` lines, as unchecked UTF-8, in pieces of whole lines."""
    with io.TextIOWrapper(data, encoding) as text:
        source: IO[Any] = data if codecs.lookup(encoding).name.startswith("utf-8") else text
        while block := _whole_lines(source):
            block = block if source is data else block.encode()
            if skipped:
                *above, rest = re.split(rb"\r\n?|\n", block, maxsplit=skipped)
                skipped -= len(above)
                block = b"" if skipped else rest
            if block:
                yield block if block.endswith(b"\n") else block + b"\n"


def _whole_lines(source: IO[Any]) -> Any:
    if not isinstance(source, io.BufferedReader):
        return source.read(BLOCK_BYTES) + source.readline()
    start = source.tell()  # where seeking is cheap, finding the end first saves a copy
    source.seek(start + BLOCK_BYTES)
    rest = len(source.readline())
    source.seek(start)
    return source.read(BLOCK_BYTES + rest)


def checked_utf8(block: bytes) -> bytes:
    """Also takes out byte-order marks: files that were joined end to end have one each."""
    return (
        block.replace(BOM.encode(), b"") if not block.isascii() and BOM in block.decode() else block
    )


def with_plain_line_ends(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def decoded(block: bytes) -> str:
    return with_plain_line_ends(block).decode().replace(BOM, "")


def absolute(location: str | os.PathLike[str]) -> str:
    """A URL as it is, or a path that a change of working directory does not affect."""
    name = local_path(location)
    return name if is_remote(name) else os.path.join(os.getcwd(), os.path.expanduser(name))
