"""Which videos are read in parts rather than whole, and what is remembered of them."""

import contextlib
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

from asyncloader.media.video.clip import Clip
from asyncloader.media.video.parts import LongVideo
from asyncloader.media.video.scan import PacketTable
from asyncloader.runtime.cpus import usable_cpus
from asyncloader.runtime.fork import after_fork
from asyncloader.runtime.loop import run_blocking
from asyncloader.runtime.steps import within_concurrency
from asyncloader.runtime.threads import ThreadPool
from asyncloader.storage import FileVersion, Reader, SourceChangedError, TooLargeError, is_remote
from asyncloader.storage.cache import CachedReader
from asyncloader.storage.http.downloads import is_digest
from asyncloader.storage.ranged import FileBlocks
from asyncloader.storage.uris import is_bucket, root_of, split

Decode = Callable[[LongVideo], Clip]

LARGEST_READ_WHOLE = 4 << 20
_MOST_PACKETS_KEPT = 4_000_000  # about 120 MB
_PACKETS_FOR_AN_ENTRY = 50

_threads = ThreadPool("asyncloader-video", 2 * usable_cpus() + 8, patience=10.0)
"""FFmpeg pulls its bytes, so these wait for the network, often for longer than they decode."""


class _CpuSlots:
    """One thread for each CPU decodes at a time. More would push each other out of its cache."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.slots = threading.Semaphore(usable_cpus())

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        self.slots.release()
        try:
            yield
        finally:
            self.slots.acquire()


_cpus = _CpuSlots()
after_fork(_cpus.reset)


class _Known(NamedTuple):
    version: FileVersion
    table: PacketTable | None = None
    without_settings: frozenset[int] = frozenset()

    @property
    def weight(self) -> int:
        packets = len(self.table.sizes) if self.table else 0
        return _PACKETS_FOR_AN_ENTRY + packets + 2 * len(self.without_settings)

    def added_to(self, other: "_Known | None") -> "_Known":
        """Clips of one video are decoded side by side, and each learns what lies before it."""
        if other is None or other.version != self.version:
            return self
        without_settings = self.without_settings | other.without_settings
        return _Known(self.version, self.table or other.table, without_settings)


class _Memory:
    """What one reader has learnt, which outlasts an epoch."""

    def __init__(self) -> None:
        self.videos: dict[str, _Known] = {}  # the oldest first
        self.has_long_videos = False
        self.without_versions: set[str] = set()
        """The servers that give no version, so that asking for a file's size fetches all of it."""
        self._weight = 0
        self._lock = threading.Lock()

    def keep(self, uri: str, known: _Known | None) -> None:
        with self._lock:
            known = known and known.added_to(self.videos.get(uri))
            self._drop(uri)
            while known and self._weight > _MOST_PACKETS_KEPT:
                self._drop(next(iter(self.videos)))
            if known:
                self.videos[uri] = known
                self._weight += known.weight

    def _drop(self, uri: str) -> None:
        if known := self.videos.pop(uri, None):
            self._weight -= known.weight


_memories = weakref.WeakKeyDictionary[Reader, _Memory]()
after_fork(_memories.clear)


class LongVideos:
    """`read` gives a whole file."""

    def __init__(self, reader: Reader, read: Callable[[str], Awaitable[bytes]]) -> None:
        self._reader, self._read = reader, read
        self._memory = _memories.setdefault(reader, _Memory())

    async def read_if_short(self, uri: str, needs_all: bool) -> bytes | None:
        """The whole file, unless it is better read in parts, or is too large to hold."""
        memory = self._memory
        if uri in memory.videos:
            return None
        if not (needs_all or await self._is_best_tried_whole(uri)):
            version = await within_concurrency(self._reader.stat, uri)
            if is_digest(version):
                memory.without_versions.add(root_of(uri))
            if version.size > LARGEST_READ_WHOLE:
                memory.keep(uri, _Known(version))
                return None
        with contextlib.suppress(TooLargeError):
            content = await self._read(uri)
            memory.has_long_videos |= len(content) > LARGEST_READ_WHOLE
            return content
        memory.has_long_videos = True
        return None

    async def _is_best_tried_whole(self, uri: str) -> bool:
        if not is_remote(uri) or root_of(uri) in self._memory.without_versions:
            return True
        if isinstance(self._reader, CachedReader) and await self._reader.has_copy(uri):
            return True
        may_be_a_page = not is_bucket(uri) and "." not in split(uri)[1].rpartition("/")[2]
        return may_be_a_page and not self._memory.has_long_videos

    async def decode(self, uri: str, decode: Decode) -> Clip:
        stopped = Future[None]()
        try:
            return await within_concurrency(
                lambda uri: _threads.run(self.decode_blocking, uri, decode, stopped), uri
            )
        finally:
            stopped.set_result(None)

    def decode_blocking(
        self, uri: str, decode: Decode, stopped: "Future[None] | None" = None
    ) -> Clip:
        if known := self._memory.videos.get(uri):
            try:
                return self._decode(uri, known, decode, stopped)
            except SourceChangedError:
                self._memory.keep(uri, None)
        return self._decode(uri, _Known(run_blocking(self._reader.stat(uri))), decode, stopped)

    def _decode(
        self, uri: str, known: _Known, decode: Decode, stopped: "Future[None] | None"
    ) -> Clip:
        is_cached = isinstance(self._reader, CachedReader) and is_remote(uri)
        blocks = FileBlocks(self._reader, uri, known.version, stopped, is_cached, _cpus.released)
        video = LongVideo(blocks, known.table)
        video.without_settings |= known.without_settings
        with _cpus.slots:
            clip = decode(video)
        learnt = _Known(known.version, video.table, frozenset(video.without_settings))
        self._memory.keep(uri, learnt)
        return clip
