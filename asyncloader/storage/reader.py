"""One way to read any path or URI."""

import contextlib
import functools
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from asyncloader.runtime.awaitables import on_any_loop
from asyncloader.runtime.loop import background_loop, on_loop, running_loop
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.files import Files, stream_file
from asyncloader.storage.http.concurrency import FIRST_CONCURRENCY
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import Location, is_bucket, is_remote, redact, root_of

if TYPE_CHECKING:
    from asyncloader.storage.http.session import Session


class Reader:
    """Reads files, URLs and bucket objects, from any loop. All readers share their connections.

    Args:
        origin: The only scheme, host and port (or bucket) that is sent `headers`.
        headers: Extra request headers, such as a token.
        storage_options: A bucket's endpoint and credentials, where the usual places will not do.
        timeout: Seconds for one whole request, body included; for a stream, seconds of silence.
        retries: How often a read is repeated after a fault that may pass.
        max_bytes: The largest file to read whole, after any decompression.
    """

    def __init__(
        self,
        *,
        origin: Location | None = None,
        headers: Mapping[str, str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        timeout: float = 60.0,
        retries: int = 10,
        max_bytes: int = 256 << 20,
    ) -> None:
        root = root_of(os.fspath(origin or ""))
        given = dict(headers or {}), dict(storage_options or {})
        self.__setstate__(ReadOptions(root, *given, timeout, retries, max_bytes))

    def __getstate__(self) -> ReadOptions:
        return self.options

    def __setstate__(self, options: ReadOptions) -> None:
        self.options = options
        self._files = Files(options.max_bytes)
        self._session: Session | None = None

    def must_await(self, uris: Iterable[Location]) -> bool:
        """Whether overlapping these reads pays: one is remote, or the disk has been slow."""
        return self._files.slow or any(map(is_remote, uris))

    def concurrency(self) -> int:
        """How many reads are worth having in flight now."""
        return self._session.tuner.value if self._session else FIRST_CONCURRENCY

    def read_local(self, path: Location) -> bytes:
        """Read a local file on this thread."""
        return self._files.read(os.fspath(path))

    async def read(self, uri: Location) -> bytes:
        uri = os.fspath(uri)
        if not (root := root_of(uri)):
            return await blocking_pool.run(self._files.read, uri)
        session = self._session
        if session and session.loop is running_loop():
            return (await session.get(root, uri)).body()
        session = await self._connect()
        return (await on_loop(session.loop, session.get(root, uri))).body()

    async def read_if_changed(
        self, uri: str, validator: str | None
    ) -> tuple[bytes | None, str | None]:
        """A remote file and its validator; no bytes if it still matches `validator`."""
        if not is_remote(uri):
            raise ValueError(f"{redact(uri)} is not remote")
        session = await self._connect()
        reply = await on_loop(session.loop, session.get_if_changed(uri, validator))
        return (None, validator) if reply.status == 304 else (reply.body(), reply.validator())

    async def stream(
        self, uri: Location, *, on_size: Callable[[int], object] = lambda size: None
    ) -> AsyncGenerator[bytes, None]:
        """A file of any size, in chunks. A broken connection is picked up where it broke.

        `on_size` is called with the file's size before the first chunk, if the size is known.
        """
        uri = os.fspath(uri)
        if is_remote(uri):
            session = await self._connect()
            from asyncloader.storage.http.streaming import stream_remote

            chunks = stream_remote(session, uri, on_size)
        else:
            chunks = stream_file(uri, on_size)
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    async def list(self, uri: str) -> list[str]:
        """The sorted names of all files under a bucket's folder, relative to it."""
        if not is_bucket(uri):
            raise ValueError(f"only s3://, gs:// and az:// can be listed, not {redact(uri)}")
        session = await self._connect()
        from asyncloader.storage.buckets.listing import list_folder

        return await on_loop(session.loop, list_folder(session, uri))

    async def _connect(self) -> "Session":
        loop = background_loop()
        if self._session is None or self._session.loop is not loop:  # it is new after a fork
            session = await on_loop(loop, _new_session(self.options))
            if self._session is None or self._session.loop is not loop:
                self._session = session
        return self._session


async def _new_session(options: ReadOptions) -> "Session":
    from asyncloader.storage.http.session import Session

    return Session(options)


@on_any_loop
async def read_bytes(
    uri: Location,
    *,
    headers: Mapping[str, str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **limits: Any,
) -> bytes:
    """Read a file, an http(s) URL, or an object at s3://, gs:// or az://.

    `headers` go to `uri`'s origin alone. The limits are `timeout`, `retries` and `max_bytes`,
    as for `Reader`.
    """
    given = tuple((headers or {}).items()), tuple((storage_options or {}).items())
    return await _shared_reader(root_of(os.fspath(uri)), *given, **limits).read(uri)


@functools.lru_cache(maxsize=128)
def _shared_reader(origin: str, headers: Any, storage_options: Any, **limits: Any) -> Reader:
    """Calls that share a reader share its credentials and its sense of what is slow."""
    return Reader(
        origin=origin, headers=dict(headers), storage_options=dict(storage_options), **limits
    )
