"""A reader's limits, retries and versions, on top of fsspec's blocking calls."""

import asyncio
import contextlib
import itertools
import math
import re
import secrets
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import unquote

import xxhash

from asyncloader.runtime.loop import on_loop
from asyncloader.runtime.sample import current_counters
from asyncloader.runtime.threads import ThreadPool
from asyncloader.storage import errors
from asyncloader.storage.backend import FIRST_CONCURRENCY, FileVersion, Identity, OnOpen
from asyncloader.storage.budget import SMALL_READ, Reservation
from asyncloader.storage.fsspec_schemes.file_systems import FileSystems
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import redact, root_of

T = TypeVar("T")

_CHUNK = 8 << 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_RETRIES_FOR_UNKNOWN_HOSTS = 2
_PASSING = (ConnectionError, TimeoutError, EOFError)
_KINDS = {
    FileNotFoundError: errors.NotFoundError,
    NotADirectoryError: errors.NotFoundError,
    PermissionError: errors.AccessDeniedError,
    TimeoutError: errors.ReadTimeoutError,
}
# File systems have no common name for what changes with the content, and some add access times.
_STAMP = re.compile(
    r"etag|generation|versionid|sha|md5|checksum|hash"
    r"|mtime|modif(y|ied|icationtime)|last_?modified|updated|created",
    re.IGNORECASE,
)
_UNSTAMPED = "unstamped "

_pool = ThreadPool("asyncloader-fsspec", 4 * FIRST_CONCURRENCY, patience=60.0)


class _RangeRefused(errors.ReadError):
    """As some file systems do for an empty file. A whole read finds out if there is more to it."""


class FsspecBackend:
    """A `RemoteBackend`. A file's validator is its version's tag, if the file system gives one."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._loop = asyncio.get_running_loop()
        self._systems = FileSystems(options)
        self._slots = asyncio.Semaphore(FIRST_CONCURRENCY)
        self._has_answered: set[str] = set()
        self._small = min(SMALL_READ, options.max_bytes)
        self._last_was_small = False

    async def read(self, uri: str, reservation: Reservation) -> bytes:
        # Among small files, asking for each one's size first would double the round trips.
        if self._last_was_small:
            with contextlib.suppress(_RangeRefused):
                if len(data := await self._call(_read_start, uri, self._small + 1)) <= self._small:
                    current_counters().bytes_read += len(data)
                    return data
        return await self._read_whole(uri, await self.version(uri), reservation)

    async def read_if_changed(
        self, uri: str, validator: str | None, reservation: Reservation
    ) -> tuple[bytes | None, str | None]:
        version = await self.version(uri)
        if version.tag == validator:
            return None, validator
        return await self._read_whole(uri, version, reservation), _validator(version)

    async def _read_whole(self, uri: str, version: FileVersion, reservation: Reservation) -> bytes:
        self._last_was_small = version.size <= self._small
        if version.size <= self._options.max_bytes:
            await reservation.grow(version.size)
            data = await self._call(_read_whole, uri)
            if len(data) < version.size == (await self.version(uri)).size:
                raise errors.ReadError(f"cannot read {redact(uri)}: it was cut short")
            if len(data) <= self._options.max_bytes:
                current_counters().bytes_read += len(data)
                return data
        raise errors.too_large(uri, self._options.max_bytes)

    async def read_range(
        self, uri: str, start: int, stop: int, version: FileVersion, reservation: Reservation
    ) -> bytes:
        await reservation.grow(stop - start)
        return await self._read_range(uri, start, stop, version)

    async def _read_range(self, uri: str, start: int, stop: int, version: FileVersion) -> bytes:
        data = await self._call(_read_range, uri, start, stop, version)
        if data is None:
            raise errors.source_changed(uri)
        current_counters().bytes_read += len(data)
        return data

    async def stream(self, uri: str, on_open: OnOpen) -> AsyncGenerator[bytes, None]:
        """In ranges, so that a retry goes on where it was, and no connection waits for a reader."""
        version = await on_loop(self._loop, self.version(uri))
        on_open(version.size, _validator(version))
        for start in range(0, version.size, _CHUNK):
            stop = min(start + _CHUNK, version.size)
            yield await on_loop(self._loop, self._read_range(uri, start, stop, version))

    async def list(self, uri: str, recursive: bool) -> list[str]:
        return await self._call(_names_under, uri, recursive, is_one_request=False)

    async def version(self, uri: str) -> FileVersion:
        return await self._call(_version, uri)

    async def validator(self, uri: str) -> str | None:
        return _validator(await self.version(uri))

    async def identity(self, uri: str) -> Identity:
        asker = root_of(uri), sorted(self._options.storage_options.items())
        return Identity(redact(root_of(uri)), ascii(asker))

    def concurrency(self) -> int:
        return FIRST_CONCURRENCY

    async def _call(
        self, function: Callable[..., T], uri: str, *args: Any, is_one_request: bool = True
    ) -> T:
        root, timeout = root_of(uri), self._options.timeout
        limit = timeout if is_one_request and timeout < math.inf else None
        for failures in itertools.count(1):
            try:
                async with self._slots, asyncio.timeout(limit):
                    result: T = await _pool.run(self._systems.call_on(uri, function, *args))
            except errors.ReadError:
                raise
            except Exception as error:
                retries = self._options.retries
                if root not in self._has_answered:
                    retries = min(retries, _RETRIES_FOR_UNKNOWN_HOSTS)
                if failures > retries or not isinstance(error, _PASSING):
                    failure = error
                    break
            else:
                self._has_answered.add(root)
                return result
            current_counters().retries += 1
            await asyncio.sleep(min(_FIRST_PAUSE * 2.0 ** min(failures - 1, 16), _LONGEST_PAUSE))
        raise self._explained(failure, uri, failures)

    def _explained(self, failure: Exception, uri: str, failures: int) -> errors.ReadError:
        """Another library's message may quote the URL or the options, with their passwords."""
        cause, text = type(failure).__name__, str(failure)
        given = uri, unquote(uri), *map(str, self._options.storage_options.values())
        hidden = _words(*given) - _words(redact(uri), unquote(redact(uri)))
        if text and not hidden & _words(text):
            cause += f": {text}"
        elif not text and isinstance(failure, TimeoutError):
            cause = f"not answered within timeout={self._options.timeout:g} s"
        if failures > 1:
            cause += f" (tried {failures} times)"
        kinds = (ours for theirs, ours in _KINDS.items() if isinstance(failure, theirs))
        error = next(kinds, errors.ReadError)(f"cannot read {redact(uri)}: {cause}")
        error.__cause__ = None if hidden else failure
        return error


def _words(*texts: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join(texts)))


def _version(system: Any, path: str) -> FileVersion:
    info = system.info(path)
    if info["type"] == "directory":
        raise FileNotFoundError("it is a folder")
    if info.get("size") is None:
        raise OSError("its file system does not tell its size")
    stamps = sorted((name, str(value)) for name, value in info.items() if _STAMP.fullmatch(name))
    if not stamps:  # then nothing that is kept under this version is ever found again
        return FileVersion(int(info["size"]), _UNSTAMPED + secrets.token_hex(8))
    digest = xxhash.xxh3_128_hexdigest(ascii((info["size"], stamps)).encode())
    return FileVersion(int(info["size"]), digest)


def _validator(version: FileVersion) -> str | None:
    return None if version.tag.startswith(_UNSTAMPED) else version.tag


def _read_whole(system: Any, path: str) -> bytes:
    return bytes(system.cat_file(path))


def _read_start(system: Any, path: str, size: int) -> bytes:
    try:
        return bytes(system.cat_file(path, start=0, end=size))
    except (FileNotFoundError, *_PASSING):
        raise
    except Exception as error:
        raise _RangeRefused from error


def _read_range(system: Any, path: str, start: int, stop: int, known: FileVersion) -> bytes | None:
    """None if the file is another by the end of the read."""
    data = bytes(system.cat_file(path, start=start, end=stop))
    system.invalidate_cache()
    now = _version(system, path)
    if (now.size, _validator(now)) != (known.size, _validator(known)):
        return None
    if len(data) != stop - start:
        raise ConnectionError(f"{len(data):,} bytes came for a range of {stop - start:,}")
    return data


def _names_under(system: Any, path: str, recursive: bool) -> list[str]:
    if system.isfile(path):  # FTP would list it as a folder that holds itself
        return []
    # An object store lists all that is under a folder at once.
    is_flat = recursive and system.async_impl
    found = system.find(path) if is_flat else _walk(system, path, recursive)
    top = f"{path.strip('/')}/".lstrip("/")
    names = (name.lstrip("/") for name in found if not name.endswith("/"))
    return sorted(name.removeprefix(top) for name in names if name.startswith(top))


def _walk(system: Any, folder: str, recursive: bool) -> Iterator[str]:
    """fsspec's own walk leaves out the folders that it cannot read, without a word."""
    for entry in system.ls(folder, detail=True):
        if entry["type"] != "directory":
            yield entry["name"]
        elif recursive and entry["name"].strip("/") != folder.strip("/"):
            yield from _walk(system, entry["name"], recursive)
