"""Finding and reading the frames of a clip that is stored as a folder of images."""

import contextlib
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from html.parser import HTMLParser
from typing import Any
from urllib.parse import unquote, urlsplit

from asyncloader.datasets.tables.folder_listing import has_image_extension, is_hidden
from asyncloader.index import Index
from asyncloader.runtime.steps import read_together, within_concurrency
from asyncloader.runtime.threads import blocking_pool, cpu_pool
from asyncloader.storage import Reader, is_remote
from asyncloader.storage.uris import is_bucket

Read = Callable[[str], Awaitable[bytes]]
ReadIfShort = Callable[[str], Awaitable[bytes | None]]

_DIGITS = re.compile(r"([0-9]+)")
_HTML_START = re.compile(rb"\s*<")


class Numbering:
    """Frames' names made from a pattern and each row's count, which needs no listing."""

    def __init__(self, pattern: str, first: int, index: Index) -> None:
        try:
            numbered = pattern.format(1) != pattern.format(2)
        except (LookupError, ValueError):
            numbered = False
        if not numbered:
            raise ValueError(f'frame_name must be like "img_{{:05d}}.jpg", not {pattern!r}')
        counts = index.frame_counts
        assert counts is not None
        if counts.min() < 1:
            raise ValueError(f"{index.describe(int(counts.argmin()))} has no frames")
        self.pattern = pattern
        self.first = first
        self.counts = counts

    def names(self, row: int) -> Sequence[str]:
        return _Names(self.pattern, range(self.first, self.first + int(self.counts[row])))


class _Names(Sequence[str]):
    """Formats only the few names that are asked for."""

    def __init__(self, pattern: str, numbers: range) -> None:
        self._pattern = pattern
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, position: Any) -> str:
        return self._pattern.format(self._numbers[position])


def local_frames(path: str) -> list[str] | None:
    """The names of a local folder's frames, in order; None if `path` is no folder."""
    return _in_order(os.listdir(path)) if os.path.isdir(path) else None


async def frames_in_archive(uri: str, reader: Reader) -> list[str]:
    names = await reader.list(uri, recursive=False)
    return await cpu_pool.run(_in_order, names)


async def file_or_frames(uri: str, read: ReadIfShort, reader: Reader) -> bytes | list[str] | None:
    """What `read` gives for the file at `uri`, or the names of the frames in the folder there."""
    try:
        return await _file_or_frames(uri, read, reader)
    except IsADirectoryError:
        return await frames_in_archive(uri, reader)


async def _file_or_frames(uri: str, read: ReadIfShort, reader: Reader) -> bytes | list[str] | None:
    if not is_remote(uri):
        return await blocking_pool.run(local_frames, uri) or await read(uri)
    if is_bucket(uri):
        with contextlib.suppress(FileNotFoundError):
            if not uri.endswith("/") and (content := await read(uri)) != b"":
                return content
        names = await within_concurrency(reader.list, uri)
        return await cpu_pool.run(_in_order, names) if names else await read(uri)
    content = await read(uri)
    if content and _HTML_START.match(content):
        return await cpu_pool.run(_linked_frames, content)
    return content


async def read_frames(uris: Sequence[str], read: Read, max_clip_bytes: int) -> list[bytes]:
    total = 0

    async def read_within_limit(uri: str) -> bytes:
        nonlocal total
        content = await read(uri)
        if (total := total + len(content)) > max_clip_bytes:
            raise ValueError(
                f"the files of {len(uris)} frames exceed max_clip_bytes={max_clip_bytes:,}"
            )
        return content

    return await read_together(read_within_limit, uris)


def _in_order(names: Iterable[str]) -> list[str]:
    """The images among `names`, with numbers compared as numbers: 9.jpg before 10.jpg."""

    def key(name: str) -> tuple[list[str | int], str]:
        parts = enumerate(_DIGITS.split(name))
        return [int(part) if position % 2 else part for position, part in parts], name

    if frames := sorted(filter(_is_frame, names), key=key):
        return frames
    raise ValueError("the folder holds no frame images")


def _is_frame(name: str) -> bool:
    return has_image_extension(name) and "/" not in name and not is_hidden(name)


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            # Only the name is taken, so a page cannot send reads outside its own folder.
            self.names.add(unquote(urlsplit(target).path).rpartition("/")[2])


def _linked_frames(page: bytes) -> list[str]:
    links = _Links()
    links.feed(page.decode(errors="replace"))
    try:
        return _in_order(links.names)
    except ValueError:
        raise ValueError(
            "the server sent a page that is neither a video nor a list of frame images; "
            "for a server that lists no folders, pass frame_name= and frame_count_column="
        ) from None
