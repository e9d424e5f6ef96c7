"""Keeping a remote file that is too large to hold in memory, such as a shard, in pieces."""

import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable

from asyncloader.runtime.sample import current_counters
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.cache.appender import Blob
from asyncloader.storage.cache.catalogue import Entry
from asyncloader.storage.cache.store import Store
from asyncloader.storage.errors import SourceChangedError

PIECE_BYTES = 1 << 20

Download = Callable[..., AsyncGenerator[bytes, None]]
OnSize = Callable[[int], object]


class CachedStream:
    """The pieces are entries of their own. One more, written last, gives their version and size."""

    def __init__(self, store: Store, name: str, shown: str) -> None:
        self._store = store
        self._name = f"stream {name}"
        self._shown = shown

    async def chunks(
        self,
        download: Download,
        ask_version: Callable[[], Awaitable[str | None]],
        is_current: Callable[[Entry], bool],
        on_size: OnSize,
    ) -> AsyncGenerator[bytes, None]:
        asked = time.time()
        whole = await blocking_pool.run(self._find_whole)
        trusted = whole is not None and is_current(whole)
        version = whole.note[0] if whole and trusted else await ask_version()
        delivered = 0
        if whole and whole.note[0] == version:
            if not trusted:
                await blocking_pool.run(self._store.confirm, {self._name: whole}, asked)
            size = whole.note[1]
            on_size(size)
            while delivered < size:
                piece = await blocking_pool.run(self._read, delivered, version)
                if not piece:
                    break
                delivered += len(piece)
                yield piece
            else:
                current_counters().cache_hits += 1
                return
            kept_version, version = version, await ask_version()
            if delivered and version != kept_version:
                raise SourceChangedError(f"{self._shown} changed while it was being read")

        current_counters().cache_misses += 1
        try:
            async with contextlib.aclosing(
                self._download(download, version, asked, on_size)
            ) as new:
                async for chunk in new:
                    if delivered < len(chunk):
                        yield chunk[delivered:]
                    delivered = max(0, delivered - len(chunk))
        finally:
            self._store.reserved.pop(self, None)

    async def _download(
        self, download: Download, version: str | None, asked: float, on_size: OnSize
    ) -> AsyncGenerator[bytes, None]:
        """Shards come several at once: if each took what room there was, none would be whole."""
        reserved = self._store.reserved
        room = await blocking_pool.run(self._store.room)
        keeping = version is not None
        written, pending = 0, bytearray()

        def admit(size: int) -> None:
            nonlocal keeping
            keeping = keeping and size + sum(reserved.copy().values()) < room
            reserved[self] = size * keeping
            on_size(size)

        async with contextlib.aclosing(download(on_size=admit)) as stream:
            async for chunk in stream:
                keeping = keeping and not self._store.full
                if keeping:
                    pending += chunk
                while len(pending) >= PIECE_BYTES:
                    await blocking_pool.run(self._write, written, pending[:PIECE_BYTES], version)
                    del pending[:PIECE_BYTES]
                    written += PIECE_BYTES
                yield chunk
        if keeping:
            await blocking_pool.run(self._write, written, pending, version)
            note = [version, written + len(pending)]
            await blocking_pool.run(self._store.put, [Blob(self._name, b"", note, asked)])

    def _find_whole(self) -> Entry | None:
        entry = self._store.find(self._name)
        return entry if entry and self._store.view(self._name, entry) is not None else None

    def _read(self, start: int, version: str | None) -> bytes | None:
        name = f"{start} {self._name}"
        entry = self._store.find(name)
        data = self._store.view(name, entry) if entry and entry.note == version else None
        return None if data is None else bytes(data)

    def _write(self, start: int, piece: bytearray, version: str | None) -> None:
        self._store.put([Blob(f"{start} {self._name}", piece, version)])
