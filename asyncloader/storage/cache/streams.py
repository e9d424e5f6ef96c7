"""Keeping a remote file that is too large to hold in memory, such as a shard, in pieces."""

import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable

from asyncloader.runtime.sample import current_counters
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.backend import OnOpen
from asyncloader.storage.cache import release_0_1
from asyncloader.storage.cache.appender import Blob
from asyncloader.storage.cache.copies import Copies, Copy, Reply
from asyncloader.storage.cache.sources import Source, digest
from asyncloader.storage.errors import source_changed

PIECE_BYTES = 1 << 20

Download = Callable[[OnOpen], AsyncGenerator[bytes, None]]


class CachedStream:
    """The pieces are entries of their own. One more, written last, gives their version and size."""

    def __init__(
        self,
        copies: Copies,
        uri: str,
        source: Source,
        find_source: Callable[[], Awaitable[Source]],
    ) -> None:
        self._copies = copies
        self._store = copies.store
        self._uri = uri
        self._find_source = find_source
        self._source = source._replace(
            name=f"stream {source.name}", name_in_0_1=f"stream {source.name_in_0_1}"
        )
        self._asked = time.time()
        self._delivered = 0

    async def chunks(
        self,
        download: Download,
        ask_validator: Callable[[], Awaitable[str | None]],
        on_open: OnOpen,
    ) -> AsyncGenerator[bytes, None]:
        old = await blocking_pool.run(self._find)
        if old and await self._is_valid(old, ask_validator):
            on_open(old.note.content, old.note.validator)
            while self._delivered < old.note.content:
                if not (piece := await blocking_pool.run(self._read, old)):
                    break
                self._delivered += len(piece)
                yield piece
            else:
                current_counters().cache_hits += 1
                return

        current_counters().cache_misses += 1
        skipped = self._delivered
        try:
            async with contextlib.aclosing(self._download(download, old, on_open)) as new:
                async for chunk in new:
                    if skipped < len(chunk):
                        yield chunk[skipped:]
                    skipped = max(0, skipped - len(chunk))
        finally:
            self._store.reserved.pop(self, None)

    async def _is_valid(
        self, old: Copy, ask_validator: Callable[[], Awaitable[str | None]]
    ) -> bool:
        if self._copies.is_current(self._source, old):
            return True
        if old.note.endpoint is None and release_0_1.may_have_collided(self._uri):
            return False
        validator = self._copies.validator_for(self._source, old)
        if not validator or validator != await ask_validator():
            return False
        await self._record(old, validator, old.note.content, None, old.note.pieces)
        return True

    async def _download(
        self, download: Download, old: Copy | None, on_open: OnOpen
    ) -> AsyncGenerator[bytes, None]:
        """Shards come several at once: if each took what room there was, none would be whole."""
        reserved = self._store.reserved
        room = await blocking_pool.run(self._store.room)
        pieces = digest((self._source.name, self._source.credential))
        version, keeping = None, False
        written, pending = 0, bytearray()

        def admit(size: int | None, validator: str | None) -> None:
            nonlocal version, keeping
            version = validator or ("immutable" if self._copies.immutable else None)
            same_size = old and size in (None, old.note.content)
            if old and self._delivered and not (same_size and version == old.note.validator):
                raise source_changed(self._uri)
            keeping = version is not None and (size or 0) + sum(reserved.copy().values()) < room
            reserved[self] = (size or 0) * keeping
            on_open(size, validator)

        async def write(piece: bytearray) -> None:
            await blocking_pool.run(self._store.put, [Blob(f"{written} {pieces}", piece, version)])

        async with contextlib.aclosing(download(admit)) as stream:
            async for chunk in stream:
                keeping = keeping and not self._store.full
                if keeping:
                    pending += chunk
                while len(pending) >= PIECE_BYTES:
                    await write(pending[:PIECE_BYTES])
                    del pending[:PIECE_BYTES]
                    written += PIECE_BYTES
                yield chunk
        if keeping:
            await write(pending)
            await self._record(old, version, written + len(pending), b"", pieces)

    async def _record(
        self, old: Copy | None, validator: str | None, size: int, data: bytes | None, pieces: str
    ) -> None:
        # A refusal makes a bucket look for other credentials, and the reply may be to those.
        if (await self._find_source()).credential == self._source.credential:
            reply = Reply(self._source, self._asked, old, validator, size, data, pieces)
            await blocking_pool.run(self._copies.record, [reply])

    def _find(self) -> Copy | None:
        copy = self._copies.find(self._source)
        return copy if copy and self._store.view(copy.name, copy.entry) is not None else None

    def _read(self, copy: Copy) -> bytes | None:
        name = f"{self._delivered} {copy.note.pieces or self._source.name_in_0_1}"
        entry = self._store.find(name)
        matches = entry and entry.note == copy.note.validator
        data = self._store.view(name, entry) if entry and matches else None
        return None if data is None else bytes(data)
