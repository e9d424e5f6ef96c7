"""One way to read any path or URI."""

import asyncio
import contextlib
import dataclasses
import functools
import math
import operator
import os
from collections.abc import AsyncGenerator, Callable, Hashable, Iterable, Mapping
from numbers import Real
from typing import Any, cast

from asyncloader.runtime.awaitables import on_any_loop
from asyncloader.runtime.epoch_reads import SlowReadWatch
from asyncloader.runtime.loop import background_loop, on_loop
from asyncloader.runtime.sample import current_sample
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.allow import Allowed
from asyncloader.storage.archives.archive import OpenArchives
from asyncloader.storage.archives.backend import ArchiveBackend, LocalArchiveBackend, Names
from asyncloader.storage.archives.directory import Directory
from asyncloader.storage.archives.local import LocalFilesAndArchives
from asyncloader.storage.archives.paths import as_folder, may_enter_archive
from asyncloader.storage.archives.remote import Parse, RemoteArchiveBackend
from asyncloader.storage.backend import Backend, FileVersion, OnOpen, RemoteBackend
from asyncloader.storage.budget import ByteBudget
from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.errors import ReadTimeoutError, too_large
from asyncloader.storage.forks import no_fork
from asyncloader.storage.options import (
    MAX_BYTES,
    RETRIES,
    TIMEOUT,
    HeaderFunction,
    Headers,
    ReadOptions,
    checked_headers,
)
from asyncloader.storage.real_paths import open_real_path
from asyncloader.storage.schemes import Scheme, scheme_of
from asyncloader.storage.uris import Location, is_remote, redact, root_of


class _LoopState:
    """What a reader has on the background loop, which is a new one after a fork."""

    def __init__(self, loop: asyncio.AbstractEventLoop, options: ReadOptions) -> None:
        self.loop = loop
        self.budget = ByteBudget()
        self.backends: dict[Scheme, RemoteBackend] = {}
        self.archive_backends: dict[Scheme | None, Any] = {}
        self._options = options

    async def backend(self, scheme: Scheme) -> RemoteBackend:
        return self.backends.get(scheme) or await on_loop(self.loop, self._open(scheme))

    async def _open(self, scheme: Scheme) -> RemoteBackend:
        if scheme not in self.backends:
            with no_fork:  # it imports
                self.backends[scheme] = scheme.open_backend(self._options)
        return self.backends[scheme]


class Reader:
    """Reads files, URLs and bucket objects, from any loop. All readers share their connections.

    A read runs in its caller's task, or in one on the background loop that ends with the call.

    Args:
        origin: The only scheme, host and port (or bucket) that is sent `headers` and a certificate.
        headers: Extra request headers, or a plain or async function that returns them.
        connection: A User-Agent, the certificates to trust, and one to show.
        storage_options: A bucket's endpoint and credentials, where the usual places will not do.
        timeout: Seconds for one whole request, body included; for a stream, seconds of silence.
        retries: How often a read is repeated after a fault that may pass.
        max_bytes: The largest file or range to read whole, after any decompression.
    """

    def __init__(
        self,
        *,
        origin: Location | None = None,
        headers: Headers | None = None,
        connection: ConnectionOptions | None = None,
        storage_options: Mapping[str, Any] | None = None,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        options = ReadOptions(
            origin=root_of(os.fspath(origin or "")),
            headers={} if callable(headers) else checked_headers(headers or {}),
            header_function=headers if callable(headers) else None,
            connection=connection or ConnectionOptions(),
            storage_options=dict(storage_options or {}),
            timeout=timeout,
            retries=retries,
            max_bytes=max_bytes,
        )
        self._set_up(options)

    def _set_up(self, options: ReadOptions, archives: OpenArchives | None = None) -> None:
        self.options = options
        self._archives = archives or OpenArchives()
        opener = open_real_path if options.allow else None
        self._files = LocalFilesAndArchives(options.max_bytes, opener, self._archives)
        self._states: dict[asyncio.AbstractEventLoop, _LoopState] = {}
        self._first_versions: dict[str, FileVersion] = {}

    def __getstate__(self) -> Any:
        return self.options, self._archives

    def __setstate__(self, state: Any) -> None:
        self._set_up(*state)

    def uncached(self) -> "Reader":
        """For a table, which may well grow: `immutable` speaks only of the files that it names."""
        plain = Reader.__new__(Reader)
        plain._set_up(self.options, self._archives)
        return plain

    def must_await(self, uris: Iterable[Location]) -> bool:
        """Whether overlapping these reads pays: one is remote, or the disk has been slow."""
        return self._files.slow or any(map(is_remote, uris))

    def concurrency(self) -> int:
        """How many reads are worth having in flight now."""
        remote = list(self._state().backends.values()) if self._states else ()
        return max((each.concurrency() for each in remote), default=self._files.concurrency())

    def read_local(self, path: Location) -> bytes:
        """Read a local file on this thread."""
        return self._files.read_blocking(os.fspath(path))

    def read_many_local(self, paths: list[str], below: int = 16 << 10) -> list[bytes | None]:
        """Files of fewer bytes than `below`, on this thread. None leaves one to `read_local`."""
        return self._files.read_many(paths, below)

    async def read(self, uri: Location) -> bytes:
        """A whole file. A large one waits while other large reads fill the budget."""
        uri = os.fspath(uri)
        if scheme := scheme_of(uri):
            state = self._states.get(asyncio.get_running_loop())
            if state:  # as for all of a loader's reads
                backends = state.archive_backends if self._may_enter(uri) else state.backends
                if backend := backends.get(scheme):
                    return await state.budget.run(backend.read, uri)
        elif (data := await blocking_pool.run(self._files.read_if_small, uri)) is not None:
            return data
        state, read = self._state(), (await self._backend(uri)).read
        return await on_loop(state.loop, state.budget.run(read, uri))

    async def stat(self, uri: Location) -> FileVersion:
        """A file's size and version, as they are now."""
        uri = os.fspath(uri)
        backend = await self._backend(uri)
        version = await on_loop(background_loop(), backend.version(uri))
        self._first_versions.setdefault(uri, version)
        return version

    async def read_range(
        self, uri: Location, start: int, stop: int, *, version: FileVersion | None = None
    ) -> bytes:
        """The bytes `content[start:stop]` of one version of a file.

        That is `version`, from `stat`, or else the first that this reader saw of the file. If the
        file has changed since, this raises `SourceChangedError`.
        """
        uri, start, stop = os.fspath(uri), operator.index(start), operator.index(stop)
        if not 0 <= start <= stop:
            raise ValueError(f"a range needs 0 <= start <= stop, not {start} and {stop}")
        if version is None:
            if uri not in self._first_versions:
                await self.stat(uri)
            version = self._first_versions[uri]
        if (stop := min(stop, version.size)) <= start:
            return b""
        if stop - start > self.options.max_bytes:
            raise too_large(uri, self.options.max_bytes)
        state, backend = self._state(), await self._backend(uri)
        reading = state.budget.run(backend.read_range, uri, start, stop, version)
        return await on_loop(state.loop, reading)

    async def read_if_changed(
        self, uri: str, validator: str | None
    ) -> tuple[bytes | None, str | None]:
        """A remote file and its validator; no bytes if it still matches `validator`."""
        state, backend = self._state(), await self._remote_backend(uri)
        return await on_loop(state.loop, state.budget.run(backend.read_if_changed, uri, validator))

    def stream(
        self, uri: Location, *, on_size: Callable[[int], object] = lambda size: None
    ) -> AsyncGenerator[bytes, None]:
        """A file of any size, in chunks. A broken connection is picked up where it broke.

        `on_size` is called with the file's size before the first chunk, if the size is known.
        """
        return self._stream(os.fspath(uri), lambda size, _: size is None or on_size(size))

    async def _stream(self, uri: str, on_open: OnOpen) -> AsyncGenerator[bytes, None]:
        backend = await self._backend(uri)
        async with contextlib.aclosing(backend.stream(uri, on_open)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def list(self, uri: Location, *, recursive: bool = True) -> list[str]:
        """The sorted names of the files in a local or a bucket's folder, relative to it."""
        uri = os.fspath(uri)
        backend = await self._backend(as_folder(uri))
        return await on_loop(background_loop(), backend.list(uri, recursive))

    async def list_archive(self, uri: str) -> Names | None:
        """As `list`, with folders as "name/"; None unless `uri` is, or is in, an archive."""
        if isinstance(backend := await self._backend(as_folder(uri)), ArchiveBackend):
            return await on_loop(background_loop(), backend.list_with_folders(uri))
        return None

    async def _backend(self, uri: str) -> Backend:
        if is_remote(uri):
            return await self._remote_backend(uri)
        if not may_enter_archive(uri):
            return self._files
        if None not in (backends := self._state().archive_backends):
            backends[None] = LocalArchiveBackend(
                self._files, self._archives, self.options.max_bytes
            )
        return cast(Backend, backends[None])

    async def _remote_backend(self, uri: str) -> RemoteBackend:
        if not (scheme := scheme_of(uri)):
            raise ValueError(f"{redact(uri)} is not remote")
        state = self._state()
        plain = await state.backend(scheme)
        if not self._may_enter(uri):
            return plain
        if scheme not in state.archive_backends:
            settings = self._archives, self.options.max_bytes, self._find_directory
            state.archive_backends.setdefault(scheme, RemoteArchiveBackend(plain, *settings))
        return cast(RemoteBackend, state.archive_backends[scheme])

    def _may_enter(self, uri: str) -> bool:
        """Opening an archive may take far more than `max_bytes`, so strangers cannot name one."""
        if not may_enter_archive(uri):
            return False
        return self.options.allow is None or self.options.allow.names_host_of(uri)

    async def _find_directory(self, uri: str, version: FileVersion, parse: Parse) -> Directory:
        return await parse()

    def _state(self) -> _LoopState:
        loop = background_loop()
        return self._states.get(loop) or self._states.setdefault(
            loop, _LoopState(loop, self.options)
        )


@on_any_loop
async def read_bytes(
    uri: Location,
    *,
    allow: Location | Iterable[Location] | None = None,
    allow_private: bool | None = None,
    deadline: float = math.inf,
    headers: Headers | None = None,
    connection: ConnectionOptions | None = None,
    storage_options: Mapping[str, Any] | None = None,
    timeout: float = TIMEOUT,
    retries: int = RETRIES,
    max_bytes: int = MAX_BYTES,
) -> bytes:
    """Read a path, or a URI: http(s)://, s3://, gs://, az://, hf://, file:// or one of fsspec's.

    Args:
        uri: What to read.
        allow: The only schemes, origins and folders to read, also after redirects and links, as in
            `["https://", "s3://bucket/public", "/data"]`. Pass it if `uri` comes from a caller.
        allow_private: Whether a web server may have a loopback or private address. By default,
            only those may whose origin `allow` names.
        deadline: Seconds for the whole read: all its tries, redirects and pauses.
        headers: Extra request headers, or a plain or async function that returns them. They go
            to `uri`'s origin alone.
        connection: A User-Agent, the certificates to trust, and one to show to `uri`'s origin.
        storage_options: A bucket's endpoint and credentials, where the usual places will not do.
        timeout: Seconds for one whole request, body included.
        retries: How often the read is repeated after a fault that may pass.
        max_bytes: The largest file to read, after any decompression.
    """
    uri = os.fspath(uri)
    if allow is None and allow_private is not None:
        raise ValueError("allow_private needs allow=, such as ['https://', 'http://']")
    allowed = None if allow is None else Allowed.parse(allow, allow_private)
    reader = _shared_reader(
        root_of(uri),
        allowed,
        _hashable(headers),
        connection,
        _SharedOptions(storage_options or {}),
        timeout,
        retries,
        max_bytes,
    )
    if allowed is None and deadline == math.inf:
        with _watch_if_skippable(uri):
            return await reader.read(uri)
    if not isinstance(deadline, Real) or math.isnan(deadline):
        raise TypeError(f"deadline must be a number of seconds from now, not {deadline!r}")
    limit = asyncio.timeout(None if deadline == math.inf else deadline)
    try:
        async with limit:
            with _watch_if_skippable(uri):
                return await reader.read(await allowed.checked(uri) if allowed else uri)
    except TimeoutError:
        if not limit.expired():
            raise
    raise ReadTimeoutError(f"cannot read {redact(uri)}: not done within deadline={deadline:g} s")


def _watch_if_skippable(uri: str) -> contextlib.AbstractContextManager[None]:
    sample = current_sample.get()
    if (batch := sample.batch) and batch.reads.skips and is_remote(uri):
        return SlowReadWatch(batch.reads, (batch, sample.slot), root_of(uri))
    return contextlib.nullcontext()


class _SharedOptions(dict[str, Any]):
    """Hashed by its names alone, since fsspec's options hold dicts and lists."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def _hashable(headers: Headers | None) -> tuple[tuple[str, str], ...] | HeaderFunction:
    if callable(headers):
        return headers if isinstance(headers, Hashable) else headers.__call__
    return tuple(checked_headers(headers).items()) if headers else ()


@functools.lru_cache(maxsize=1024)
def _shared_reader(
    origin: str,
    allowed: Allowed | None,
    headers: tuple[tuple[str, str], ...] | HeaderFunction,
    connection: ConnectionOptions | None,
    storage_options: _SharedOptions,
    timeout: float,
    retries: int,
    max_bytes: int,
) -> Reader:
    """Calls that share a reader share its credentials, its budget and its sense of what is slow."""
    reader = Reader(
        origin=origin,
        headers=headers if callable(headers) else dict(headers),
        connection=connection,
        storage_options=storage_options,
        timeout=timeout,
        retries=retries,
        max_bytes=max_bytes,
    )
    if allowed:
        if allowed.has_any_web_server and reader.options.has_secrets:
            raise ValueError(
                "headers and client_cert would go to any host that a caller names; list the "
                "origins in allow=, not a whole scheme (a User-Agent goes in connection=)"
            )
        reader._set_up(dataclasses.replace(reader.options, allow=allowed))
    return reader
