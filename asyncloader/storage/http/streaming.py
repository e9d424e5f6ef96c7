"""Streaming a remote file of any size, across broken connections."""

import asyncio
import zlib
from collections.abc import AsyncGenerator

import pycurl
import xxhash

from asyncloader.runtime.loop import call_soon, on_loop
from asyncloader.runtime.sample import current_counters
from asyncloader.storage.backend import OnOpen
from asyncloader.storage.errors import source_changed
from asyncloader.storage.http.curl import Transfer
from asyncloader.storage.http.session import WHOLE, RequestOptions, Session
from asyncloader.storage.validators import is_strong

UNCAPPED = (pycurl.MAXFILESIZE_LARGE, 0), (pycurl.ACCEPT_ENCODING, "identity")

UNDECODED = (*UNCAPPED, (pycurl.HTTP_CONTENT_DECODING, 0))

_MOST_BUFFERED = 2 << 20
_UNDECODABLE = (pycurl.E_BAD_CONTENT_ENCODING, pycurl.E_WRITE_ERROR)
_GZIP = 16 + zlib.MAX_WBITS


async def stream_remote(session: Session, uri: str, on_open: OnOpen) -> AsyncGenerator[bytes, None]:
    download = _Download(session, uri)
    try:
        await on_loop(session.loop, download.open())
        on_open(download.size, download.validator)
        while chunk := await on_loop(session.loop, download.next_chunk()):
            yield chunk
    finally:
        call_soon(session.loop, download.close)


class _StreamedTransfer(Transfer):
    """A transfer whose body is taken as it comes, and that pauses while nobody takes it."""

    def __init__(self) -> None:
        super().__init__(_MOST_BUFFERED, keep_headers=True)
        self.changed = asyncio.Event()
        self.allowance = self.max_bytes

    def write(self, data: bytes) -> int | None:
        if self.status not in (200, 203, 206):
            return super().write(data)
        if self.size + len(data) > self.max_bytes:
            self.paused = True
            return pycurl.WRITEFUNC_PAUSE
        super().write(data)
        self.announce()
        return None

    def announce(self) -> None:
        super().announce()
        self.changed.set()

    def is_usable_despite_fault(self) -> bool:
        return bool(self.parts)

    def is_whole(self) -> bool:
        """Whether what has been taken may be all of the body."""
        return True

    def take(self) -> bytes:
        chunk = self.body()
        self.parts, self.size = [], 0
        return chunk


class _InflatingTransfer(_StreamedTransfer):
    """For gzip in several members, as appending makes it. libcurl stops after the first."""

    def __init__(self) -> None:
        super().__init__()
        self._member = zlib.decompressobj(_GZIP)

    def take(self) -> bytes:
        packed = super().take()
        if self._member.eof:
            self._member = zlib.decompressobj(_GZIP)
        data = self._member.decompress(packed, _MOST_BUFFERED)
        if rest := self._member.unconsumed_tail or self._member.unused_data:
            self.parts, self.size = [rest], len(rest)
        return data

    def is_whole(self) -> bool:
        return self._member.eof


class _Download:
    """Every method is for the background loop.

    With a strong validator it goes on by range. Without one it reads again from the start, and
    checks that what it skips is what it has delivered.
    """

    def __init__(self, session: Session, uri: str) -> None:
        self.session = session
        self.uri = uri
        self.size: int | None = None
        self._transfer = _StreamedTransfer()
        self._opened = self._closed = self._inflates = False
        self.validator: str | None = None
        self._version = ""
        self._delivered_hash, self._skipped_hash = xxhash.xxh3_128(), xxhash.xxh3_128()
        self._delivered = 0
        self._position = 0  # of the transfer, which is behind if the server ignored our range
        self._failures = 0  # since the last progress

    @property
    def _has_strong_validator(self) -> bool:
        return self.validator is not None and is_strong(self.validator)

    async def open(self) -> None:
        settings = UNDECODED if self._inflates else UNCAPPED
        how = RequestOptions(settings=settings, new_transfer=self._new_transfer, is_stream=True)
        if self._delivered and self.size is not None and self._has_strong_validator:
            rest = f"Range: bytes={self._delivered}-"
            how = how._replace(headers=(rest,), good=(*WHOLE, 206, 416))
        transfer = await self.session.get(self.uri, how)
        version = transfer.header("etag") or transfer.header("last-modified")
        start, size = transfer.extent()
        if not self._opened:
            self._opened = True
            self._version, self.size, self.validator = version, size, transfer.validator()
        same = version == self._version and (size == self.size or None in (size, self.size))
        unusable = transfer.status == 416 or (transfer.status == 206 and transfer.is_compressed())
        if not same or unusable or start is None or start > self._delivered:
            raise source_changed(self.uri)
        self._position = start
        self._skipped_hash.reset()

    def _new_transfer(self, _: bool) -> _StreamedTransfer:
        if self._closed:
            raise asyncio.CancelledError
        self._transfer = _InflatingTransfer() if self._inflates else _StreamedTransfer()
        return self._transfer

    async def next_chunk(self) -> bytes:
        """The next bytes; none at the end."""
        while True:
            transfer = self._transfer
            if transfer.parts:
                if chunk := self._take(transfer):
                    return chunk
            elif transfer.handle:
                await self._wait(transfer)
            elif self._delivered == self.size:
                return b""
            elif transfer.fault in _UNDECODABLE and _is_gzip(transfer) and not self._inflates:
                self._inflates = True
                await self.open()
            elif transfer.fault or self.size is not None or not transfer.is_whole():
                transfer.fault = transfer.fault or pycurl.E_PARTIAL_FILE
                self._failures += 1
                await self.session.back_off(self.uri, transfer, self._failures)
                await self.open()
            elif self._position < self._delivered:
                raise source_changed(self.uri)
            else:
                return b""

    def _take(self, transfer: _StreamedTransfer) -> bytes:
        try:
            data = transfer.take()
        except zlib.error:
            self.session.client.stop(transfer)
            transfer.fault = pycurl.E_BAD_CONTENT_ENCODING
            return b""
        self.session.client.resume(transfer)
        behind = self._delivered - self._position
        chunk = data[behind:]
        self._position += len(data)
        if not self._has_strong_validator:
            self._skipped_hash.update(data[:behind])
            caught_up = 0 < behind <= len(data)
            if caught_up and self._skipped_hash.digest() != self._delivered_hash.digest():
                raise source_changed(self.uri)
            self._delivered_hash.update(chunk)
        if chunk:
            self._delivered += len(chunk)
            self._failures = 0
            current_counters().bytes_read += len(chunk)
        return chunk

    async def _wait(self, transfer: _StreamedTransfer) -> None:
        transfer.changed.clear()
        try:
            async with asyncio.timeout(self.session.options.timeout):
                await transfer.changed.wait()
        except TimeoutError:
            if not transfer.changed.is_set():
                self.session.client.stop(transfer)
                transfer.fault, transfer.overdue = pycurl.E_OPERATION_TIMEDOUT, True

    def close(self) -> None:
        self._closed = True
        self.session.client.stop(self._transfer)


def _is_gzip(reply: Transfer) -> bool:
    return reply.header("content-encoding").lower() == "gzip"
