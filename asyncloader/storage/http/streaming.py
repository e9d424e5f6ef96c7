"""Streaming a remote file of any size, across broken connections."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace

import pycurl

from asyncloader.runtime.loop import call_soon, on_loop
from asyncloader.runtime.sample import current_counters
from asyncloader.storage.errors import SourceChangedError
from asyncloader.storage.http.curl import Transfer
from asyncloader.storage.http.session import WHOLE, RequestOptions, Session
from asyncloader.storage.uris import redact, root_of

_MOST_BUFFERED = 2 << 20
_UNCAPPED = (pycurl.MAXFILESIZE_LARGE, 0), (pycurl.ACCEPT_ENCODING, "identity")
_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


async def stream_remote(
    session: Session, uri: str, on_size: Callable[[int], object]
) -> AsyncGenerator[bytes, None]:
    download = _Download(session, uri)
    try:
        await on_loop(session.loop, download.open())
        if download.size is not None:
            on_size(download.size)
        while chunk := await on_loop(session.loop, download.next_chunk()):
            yield chunk
    finally:
        call_soon(session.loop, download.close)


class _StreamedTransfer(Transfer):
    """A transfer whose body is taken as it comes, and that pauses while nobody takes it."""

    def __init__(self) -> None:
        super().__init__(_MOST_BUFFERED, keep_headers=True)
        self.changed = asyncio.Event()
        self.paused = False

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

    def take(self) -> bytes:
        chunk = self.body()
        self.parts, self.size = [], 0
        return chunk


class _Download:
    """Every method is for the background loop."""

    def __init__(self, session: Session, uri: str) -> None:
        self.session = session
        self.uri = uri
        self.size: int | None = None
        self._transfer = _StreamedTransfer()
        self._closed = False
        self._version = ""
        self._delivered = 0
        self._position = 0  # of the transfer, which is behind if the server ignored our range
        self._failures = 0  # since the last progress

    async def open(self) -> None:
        resuming = self._delivered > 0
        how = RequestOptions(settings=_UNCAPPED, stream=self._new_transfer)
        if resuming and self.size is not None:
            rest = f"Range: bytes={self._delivered}-"
            how = replace(how, headers=(rest,), good=(*WHOLE, 206, 416))
        await self.session.get(root_of(self.uri), self.uri, how)
        transfer = self._transfer
        version = transfer.header("etag") or transfer.header("last-modified")
        self._position, size = _extent(transfer)
        same = (version, size) == (self._version, self.size) and self._position <= self._delivered
        if resuming and (transfer.status == 416 or not same):
            raise SourceChangedError(f"{redact(self.uri)} changed while it was being read")
        self._version, self.size = version, size

    def _new_transfer(self) -> _StreamedTransfer:
        if self._closed:
            raise asyncio.CancelledError
        self._transfer = _StreamedTransfer()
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
            elif transfer.fault or self.size is not None:
                transfer.fault = transfer.fault or pycurl.E_PARTIAL_FILE
                self._failures += 1
                await self.session.back_off(self.uri, transfer, self._failures)
                await self.open()
            elif self._position < self._delivered:
                raise SourceChangedError(f"{redact(self.uri)} shrank while it was being read")
            else:
                return b""

    def _take(self, transfer: _StreamedTransfer) -> bytes:
        data = transfer.take()
        if transfer.paused:
            transfer.paused = False
            self.session.client.resume(transfer)
        chunk = data[self._delivered - self._position :]
        self._position += len(data)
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


def _extent(transfer: _StreamedTransfer) -> tuple[int, int | None]:
    """Where in the file a reply starts, and the file's size if it is known."""
    if transfer.header("content-encoding") not in ("", "identity"):
        return 0, None  # lengths and ranges count the compressed bytes
    if transfer.status == 206:
        stated = _RANGE.fullmatch(transfer.header("content-range"))
        return (int(stated[1]), int(stated[2])) if stated else (0, None)
    length = transfer.header("content-length")
    return 0, int(length) if length.isdecimal() and not transfer.header(
        "transfer-encoding"
    ) else None
