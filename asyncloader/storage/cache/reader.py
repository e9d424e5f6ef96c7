"""A reader that keeps what it downloads, and knows whether a source has changed."""

import contextlib
import functools
import os
import re
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any, NamedTuple

import xxhash

from asyncloader.runtime.loop import on_loop
from asyncloader.runtime.sample import current_counters
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.cache.appender import Blob
from asyncloader.storage.cache.catalogue import Entry
from asyncloader.storage.cache.coalescing import CoalescedCalls
from asyncloader.storage.cache.store import Store
from asyncloader.storage.cache.streams import CachedStream
from asyncloader.storage.errors import TooLargeError
from asyncloader.storage.reader import Reader
from asyncloader.storage.uris import Location, is_bucket, is_remote, redact, root_of

# What changes each time that a URL is signed for S3, CloudFront, Google or Azure.
_SIGNED = re.compile(r"[?&](x-amz-signature|x-goog-signature|signature|sig)=", re.IGNORECASE)
_SIGNATURE = re.compile(
    r"(?<=[?&])(x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|awsaccesskeyid|googleaccessid"
    r"|policy|key-pair-id|sig|s[etpv]|sk\w+)=[^&]*&?",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(r"auth|cookie|token|key|secret|password|credential", re.IGNORECASE)


class _Reply(NamedTuple):
    name: str
    old: Entry | None
    data: bytes | None
    """None if the source still matches `old`."""
    validator: str | None
    asked: float


class CachedReader(Reader):
    """Revalidates each remote file once a run, or never if the files are `immutable`."""

    def __init__(self, store: Store, *, immutable: bool = False, **options: Any) -> None:
        super().__init__(**options)
        # An endpoint or an Accept header may change the bytes; a renewed token does not.
        settings = {**self.options.headers, **self.options.storage_options}
        selecting = [
            (name, value)
            for name, value in sorted(settings.items())
            if isinstance(value, str) and not _CREDENTIAL.search(name)
        ]
        self._attach(store, immutable, xxhash.xxh3_64_hexdigest(ascii(selecting).encode()))

    def _attach(self, store: Store, immutable: bool, scope: str) -> None:
        self.store, self.immutable, self._scope = store, immutable, scope
        self._find = CoalescedCalls(store.find_all)
        self._keep = CoalescedCalls(functools.partial(_keep_all, store))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.options, self.store, self.immutable, self._scope)

    def name_of(self, uri: str) -> str:
        """What stands for a source in the names of entries."""
        if not is_remote(uri):
            return uri
        if "?" in uri and not is_bucket(uri) and _SIGNED.search(uri):
            uri = _SIGNATURE.sub("", uri)
        return f"{self._scope} {uri}"

    def version(self, uri: str) -> Any:
        """A JSON value that changes when the source does; None if only `fetch` can tell."""
        if not is_remote(uri):
            try:
                status = os.stat(uri)
            except OSError:
                return None
            # Files written together share their times, and a link may move between them.
            return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        entry = self.store.find(self.name_of(uri))
        return entry.note[1] if entry and self._is_current(entry) else None

    def holds(self, uri: str) -> bool:
        """Whether a current copy of a remote file is known to be here. Never blocks."""
        entry = self.store.remembered(self.name_of(uri))
        return entry is not None and self._is_current(entry)

    def read_kept(self, uri: str) -> bytes | None:
        """The current copy of a remote file, if there is an intact one. Blocks."""
        name = self.name_of(uri)
        entry = self.store.find(name)
        data = self.store.view(name, entry) if entry and self._is_current(entry) else None
        if data is None:
            return None
        current_counters().cache_hits += 1
        return bytes(data)

    async def fetch(self, uri: str) -> bytes | None:
        """Bring the copy of a remote file up to date. Returns the bytes if they were downloaded."""
        name = self.name_of(uri)
        entry = self.store.remembered(name) or await self._find(name)
        return None if entry and self._is_current(entry) else await self._download(uri, entry)

    async def read(self, uri: Location) -> bytes:
        uri = os.fspath(uri)
        if not is_remote(uri):
            return await super().read(uri)
        data = await self.fetch(uri)
        if data is None:
            data = await blocking_pool.run(self.read_kept, uri)
        return (await self._download(uri, None) or b"") if data is None else data

    def stream(
        self, uri: Location, *, on_size: Callable[[int], object] = lambda size: None
    ) -> AsyncGenerator[bytes, None]:
        uri = os.fspath(uri)
        download = functools.partial(super().stream, uri)
        if not is_remote(uri):
            return download(on_size=on_size)
        kept = CachedStream(self.store, self.name_of(uri), redact(uri))
        ask_version = functools.partial(self._ask_validator, uri)
        return kept.chunks(download, ask_version, self._is_current, on_size)

    async def _ask_validator(self, uri: str) -> str | None:
        """Ask for one byte: a presigned URL allows no HEAD request."""
        session = await self._connect()
        from asyncloader.storage.http.session import WHOLE, RequestOptions

        how = RequestOptions(("Range: bytes=0-0",), good=(*WHOLE, 206, 416))
        validator = None
        with contextlib.suppress(TooLargeError):  # the server ignored the range
            validator = (
                await on_loop(session.loop, session.get(root_of(uri), uri, how))
            ).validator()
        return validator or ("immutable" if self.immutable else None)

    async def _download(self, uri: str, old: Entry | None) -> bytes | None:
        name, asked = self.name_of(uri), time.time()
        data, validator = await self.read_if_changed(uri, old.note[0] if old else None)
        current_counters().cache_misses += data is not None
        if old or not self.store.full:
            await self._keep(_Reply(name, old, data, validator, asked))
        return data

    def _is_current(self, entry: Entry) -> bool:
        return self.immutable or self.store.run_started <= entry.checked <= time.time()


def version_of_bytes(data: bytes) -> str:
    """What `CachedReader.version` gives for a remote file with this content."""
    return xxhash.xxh3_128_hexdigest(data)


def _keep_all(store: Store, replies: Sequence[_Reply]) -> list[None]:
    unchanged, blobs = {}, []
    for name, old, data, validator, asked in replies:
        note = None if data is None else [validator, version_of_bytes(data)]
        if old and note in (None, old.note):
            unchanged[name] = old
        elif data is not None:
            if old:
                store.discard(name, old)
            blobs.append(Blob(name, data, note, asked))
    store.confirm(unchanged, min(reply.asked for reply in replies))
    store.put(blobs)
    return [None] * len(replies)


def _restore(options: Any, store: Store, immutable: bool, scope: str) -> CachedReader:
    reader = CachedReader.__new__(CachedReader)
    reader.__setstate__(options)
    reader._attach(store, immutable, scope)
    return reader
