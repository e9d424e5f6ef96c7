"""http:// and https://."""

from collections.abc import AsyncGenerator, Callable

from asyncloader.storage.backend import FileVersion, Identity, OnOpen
from asyncloader.storage.budget import Reservation
from asyncloader.storage.http.hosts import Host
from asyncloader.storage.http.ranges import RangeReader
from asyncloader.storage.http.session import PLAIN, WHOLE, RequestOptions, Session
from asyncloader.storage.http.streaming import stream_remote
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import redact

_WITH_HEADERS = RequestOptions(headers=())


class HttpBackend:
    """A `RemoteBackend`. `open_host` says what to send to a scheme and host."""

    def __init__(
        self, options: ReadOptions, open_host: Callable[[str, ReadOptions], Host] = Host
    ) -> None:
        self.session = Session(options, open_host)
        self._ranges = RangeReader(self.session)
        self.read_unchecked = self._ranges.read_unchecked

    async def read(self, uri: str, reservation: Reservation) -> bytes:
        return (await self.session.get(uri, PLAIN, reservation)).body()

    async def read_if_changed(
        self, uri: str, validator: str | None, reservation: Reservation
    ) -> tuple[bytes | None, str | None]:
        how = _WITH_HEADERS
        if validator and validator.isprintable():
            how = RequestOptions((validator,), good=(*WHOLE, 304))
        reply = await self.session.get(uri, how, reservation)
        return (None, validator) if reply.status == 304 else (reply.body(), reply.validator())

    async def read_range(
        self, uri: str, start: int, stop: int, version: FileVersion, reservation: Reservation
    ) -> bytes:
        await reservation.grow(stop - start)
        return await self._ranges.read(uri, start, stop, version)

    def stream(self, uri: str, on_open: OnOpen) -> AsyncGenerator[bytes, None]:
        return stream_remote(self.session, uri, on_open)

    async def list(self, uri: str, recursive: bool) -> list[str]:
        raise ValueError(f"a web server's folder cannot be listed: {redact(uri)}")

    async def version(self, uri: str) -> FileVersion:
        return await self._ranges.version(uri)

    async def validator(self, uri: str) -> str | None:
        return (await self._ranges.probe(uri)).validator()

    async def identity(self, uri: str) -> Identity:
        return Identity("", "")

    def concurrency(self) -> int:
        return self.session.concurrency()
