"""A reader that keeps what it downloads, and knows whether a source has changed."""

import contextlib
import functools
import json
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

import xxhash

from asyncloader.runtime.loop import background_loop, on_loop
from asyncloader.runtime.sample import current_counters
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.archives.directory import Directory
from asyncloader.storage.archives.paths import file_holding
from asyncloader.storage.archives.remote import Parse
from asyncloader.storage.backend import FileVersion, Identity, OnOpen
from asyncloader.storage.budget import Reservation
from asyncloader.storage.cache import release_0_1
from asyncloader.storage.cache.appender import Blob
from asyncloader.storage.cache.coalescing import CoalescedCalls
from asyncloader.storage.cache.copies import Copies, Copy, Reply
from asyncloader.storage.cache.sources import Source, Sources, digest
from asyncloader.storage.cache.store import Store
from asyncloader.storage.cache.streams import CachedStream
from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.options import MAX_BYTES, RETRIES, TIMEOUT, Headers
from asyncloader.storage.reader import Reader
from asyncloader.storage.uris import Location, is_bucket, is_remote, root_of


class _Download(NamedTuple):
    source: Source
    asked: float
    old: Copy | None
    validator: str | None
    data: bytes | None
    """None if the server confirmed `old`."""


class CachedReader(Reader):
    """Revalidates each remote file once a run, or once for good if the files are `immutable`.

    It serves a copy only to a credential for which the server has confirmed it. A range is kept
    under its file's version. The keywords after `immutable` are those of `Reader`.
    """

    def __init__(
        self,
        store: Store,
        *,
        immutable: bool = False,
        origin: Location | None = None,
        headers: Headers | None = None,
        connection: ConnectionOptions | None = None,
        storage_options: Mapping[str, Any] | None = None,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        super().__init__(
            origin=origin,
            headers=headers,
            connection=connection,
            storage_options=storage_options,
            timeout=timeout,
            retries=retries,
            max_bytes=max_bytes,
        )
        self._attach(store, immutable, Sources(self.options))

    def _attach(self, store: Store, immutable: bool, sources: Sources) -> None:
        self.store, self.immutable, self._sources = store, immutable, sources
        self._identities: dict[str, Identity] = {}  # by bucket
        self._copies = Copies(store, immutable)
        self._find = CoalescedCalls(self._copies.find_all)
        self._record = CoalescedCalls(functools.partial(_record_all, self._copies))

    def __getstate__(self) -> Any:
        return super().__getstate__(), self.store, self.immutable, self._sources

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state[0])
        self._attach(*state[1:])

    def name_of(self, uri: str) -> str:
        """What stands for a source in the names of entries that are made from it.

        Credentials share it, so such an entry must hold its source's `version`, and check that.
        """
        return self._sources.name_of(uri) if is_remote(uri) else uri

    def version(self, uri: str) -> Any:
        """A JSON value that changes when the source does; None if only `fetch` can tell."""
        if not is_remote(uri):
            try:
                status = os.stat(file_holding(uri))
            except OSError:
                return None
            # Files written together share their times, and a link may move between them.
            return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        copy = self._current_copy(uri)
        return copy and copy.note.content

    def holds(self, uri: str) -> bool:
        """Whether a current copy of a remote file is known to be here. Never blocks."""
        source = self._known_source(uri)
        copy = source and self._copies.remembered(source)
        return bool(source and copy and self._copies.is_current(source, copy))

    async def has_copy(self, uri: str) -> bool:
        """Whether all of a remote file has been kept, even if it is still to be revalidated."""
        source = self._known_source(uri) or await self._source(uri)
        return bool(self._copies.remembered(source) or await self._find(source))

    def read_kept(self, uri: str) -> bytes | None:
        """The current copy of a remote file, if there is an intact one. Blocks."""
        copy = self._current_copy(uri)
        data = self.store.view(copy.name, copy.entry) if copy else None
        if data is None:
            return None
        current_counters().cache_hits += 1
        return bytes(data)

    async def fetch(self, uri: str) -> bytes | None:
        """Bring the copy of a remote file up to date. Returns the bytes if they were downloaded."""
        source = self._known_source(uri) or await self._source(uri)
        copy = self._copies.remembered(source) or await self._find(source)
        if copy and self._copies.is_current(source, copy):
            return None
        return await self._download(uri, source, copy)

    async def read(self, uri: Location) -> bytes:
        uri = os.fspath(uri)
        if not is_remote(uri):
            return await super().read(uri)
        data = await self.fetch(uri)
        if data is None:
            data = await blocking_pool.run(self.read_kept, uri)
        if data is None:  # damaged or evicted just now
            data = await self._download(uri, await self._source(uri), None)
        assert data is not None
        return data

    async def stat(self, uri: Location) -> FileVersion:
        """With `immutable`, a credential asks only once, so that its ranges need no server."""
        uri, ask = os.fspath(uri), super().stat
        if not (self.immutable and is_remote(uri)):
            return await ask(uri)

        async def make() -> bytes:
            return json.dumps(await ask(uri)).encode()

        kept = await self._kept("version", uri, (await self._source(uri)).credential, make)
        return self._first_versions.setdefault(uri, FileVersion(*json.loads(kept)))

    async def read_range(
        self, uri: Location, start: int, stop: int, *, version: FileVersion | None = None
    ) -> bytes:
        """A kept range needs no request: the server has just told this credential the version."""
        uri = os.fspath(uri)
        if version is None or not is_remote(uri):
            return await super().read_range(uri, start, stop, version=version)
        read = functools.partial(super().read_range, uri, start, stop, version=version)
        return await self._kept(f"range {start} {stop}", uri, version, read)

    async def _find_directory(self, uri: str, version: FileVersion, parse: Parse) -> Directory:
        async def make() -> bytes:
            return await blocking_pool.run((await parse()).to_bytes)

        kept = await self._kept("directory", uri, version, make)
        return await blocking_pool.run(Directory.from_bytes, kept)

    async def _kept(
        self, what: str, uri: str, version: object, make: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        """Bytes that follow from a remote file, for as long as `version` is the same."""
        source = await self._source(uri)
        name = f"{what} {digest((version, source.endpoint))} {source.name}"
        if (data := await blocking_pool.run(self._read_entry, name)) is None:
            data = await make()
            await blocking_pool.run(self.store.put, [Blob(name, data, None)])
        return data

    def _read_entry(self, name: str) -> bytes | None:
        entry = self.store.find(name)
        data = self.store.view(name, entry) if entry else None
        return None if data is None else bytes(data)

    async def _stream(self, uri: str, on_open: OnOpen) -> AsyncGenerator[bytes, None]:
        download = functools.partial(super()._stream, uri)
        if is_remote(uri):
            find_source = functools.partial(self._source, uri)
            stream = CachedStream(self._copies, uri, await find_source(), find_source)
            chunks = stream.chunks(download, functools.partial(self._ask_validator, uri), on_open)
        else:
            chunks = download(on_open)
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    async def _ask_validator(self, uri: str) -> str | None:
        backend = await self._remote_backend(uri)
        return await on_loop(background_loop(), backend.validator(uri))

    def _known_source(self, uri: str) -> Source | None:
        """None until a bucket's credentials have been looked for."""
        if not is_bucket(uri):
            return self._sources.of_url(uri)
        identity = self._identities.get(root_of(uri))
        return identity and self._sources.in_bucket(uri, identity)

    async def _source(self, uri: str) -> Source:
        if not is_bucket(uri):
            return self._sources.of_url(uri)
        backend = await self._remote_backend(uri)
        identity = await on_loop(background_loop(), backend.identity(uri))
        self._identities[root_of(uri)] = identity
        return self._sources.in_bucket(uri, identity)

    def _current_copy(self, uri: str) -> Copy | None:
        source = self._known_source(uri)
        copy = source and self._copies.find(source)
        return copy if source and copy and self._copies.is_current(source, copy) else None

    async def _download(self, uri: str, source: Source, old: Copy | None) -> bytes | None:
        state = self._state()
        return await on_loop(state.loop, state.budget.run(self._revalidate, uri, source, old))

    async def _revalidate(
        self, uri: str, source: Source, old: Copy | None, reservation: Reservation
    ) -> bytes | None:
        """The bytes stay in the budget until they are written, as the disk may be the slower."""
        validator = old and self._copies.validator_for(source, old)
        if old and validator and old.note.endpoint is None and release_0_1.may_have_collided(uri):
            validator = validator if await blocking_pool.run(self._copies.is_proven, old) else None
        backend, asked = await self._remote_backend(uri), time.time()
        data, validator = await backend.read_if_changed(uri, validator, reservation)
        current_counters().cache_misses += data is not None
        if source.endpoint and source != await self._source(uri):
            return data  # a refusal made the bucket look for other credentials, which got this
        if old or not self.store.full:
            await self._record(_Download(source, asked, old, validator, data))
        return data


def version_of_bytes(data: bytes) -> str:
    """What `CachedReader.version` gives for a remote file with this content."""
    return xxhash.xxh3_128_hexdigest(data)


def _record_all(copies: Copies, downloads: Sequence[_Download]) -> list[None]:
    replies = []
    for source, asked, old, validator, data in downloads:
        old_content = old and old.note.content
        content = old_content if data is None else version_of_bytes(data)
        new = None if content == old_content else data  # the same bytes may have come again
        replies.append(Reply(source, asked, old, validator, content, new))
    copies.record(replies)
    return [None] * len(downloads)
