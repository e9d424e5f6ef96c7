"""Parts of a remote file, all from one version of it."""

import contextlib
import functools

import pycurl

from asyncloader.storage.backend import FileVersion
from asyncloader.storage.budget import SMALL_READ
from asyncloader.storage.errors import ReadError, source_changed
from asyncloader.storage.http.curl import Transfer
from asyncloader.storage.http.downloads import Downloads, is_digest
from asyncloader.storage.http.session import WHOLE, RequestOptions, Session
from asyncloader.storage.http.streaming import UNDECODED, stream_remote
from asyncloader.storage.uris import redact
from asyncloader.storage.validators import is_strong

_MOST_REDIRECTS_KEPT = 4096
_GOOD = (*WHOLE, 206, 416)


class _PartTransfer(Transfer):
    """Hangs up on a server that sends the whole file."""

    def write(self, data: bytes) -> int | None:
        return 0 if self.status in WHOLE else super().write(data)

    def is_usable_despite_fault(self) -> bool:
        return self.status in WHOLE and self.fault == pycurl.E_WRITE_ERROR


class _UncheckedTransfer(Transfer):
    """Without headers the status comes last, so only its size shows a reply to be another one."""

    def is_usable_despite_fault(self) -> bool:
        return self.size > self.max_bytes


_UNCHECKED = RequestOptions(
    None, _GOOD, UNDECODED, new_transfer=functools.partial(_UncheckedTransfer, SMALL_READ)
)


class RangeReader:
    """Checks each reply's validator. Where ranges cannot be had or checked, it reads a download."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._downloads = Downloads(
            functools.partial(stream_remote, session), session.options.max_bytes
        )
        self._found_at: dict[str, str] = {}
        new_transfer = functools.partial(_PartTransfer, session.options.max_bytes)
        self._checked = RequestOptions((), _GOOD, UNDECODED, new_transfer=new_transfer)

    async def probe(self, uri: str) -> Transfer:
        """A reply for its headers. It asks for one byte, as a presigned URL allows no HEAD."""
        return await self._get(uri, 0, 1)

    async def version(self, uri: str) -> FileVersion:
        reply = await self.probe(uri)
        if reply.status == 416 or (reply.status == 206 and reply.extent().size is None):
            reply = await self._session.get(uri, self._checked)
        tag, size = reply.validator(), reply.extent().size
        if tag and is_strong(tag) and size is not None:
            return FileVersion(size, tag)
        return await self._downloads.version(uri)

    async def read(self, uri: str, start: int, stop: int, version: FileVersion) -> bytes:
        parts = []
        while start < stop:  # a server may send less than was asked for
            part = None
            if not (is_digest(version) or self._downloads.holds(uri, version)):
                part = await self._read_some(uri, start, stop, version)
            parts.append(part or await self._downloads.read(uri, start, stop, version))
            start += len(parts[-1])
        return b"".join(parts)

    async def read_unchecked(
        self, uri: str, start: int, stop: int, version: FileVersion
    ) -> bytes | None:
        """A small range, for a caller with a checksum: it may be any bytes of any version.

        That spares reading the reply's headers. None if it takes `read` to get the range.
        """
        if is_digest(version) or self._downloads.holds(uri, version):
            return None
        url = self._found_at.get(uri, uri)
        try:
            reply = await self._session.get(url, _UNCHECKED, None, f"{start}-{stop - 1}")
        except ReadError:
            if url == uri:
                raise
            self._found_at.pop(uri, None)  # a signed URL expires
            return None
        return reply.body() if reply.status == 206 and reply.size == stop - start else None

    async def _read_some(
        self, uri: str, start: int, stop: int, version: FileVersion
    ) -> bytes | None:
        """At least the range's first byte; None if the server serves no ranges."""
        reply = await self._get_where_found(uri, start, stop, version)
        reply = reply or await self._get(uri, start, stop)
        first, size = reply.extent()
        if reply.validator() != version.tag or size not in (None, version.size):
            raise source_changed(uri)
        if reply.status != 206 or reply.is_compressed():
            return None
        if first is None or not first <= start < first + reply.size:
            raise ReadError(f"cannot read {redact(uri)}: the server sent another range than asked")
        return reply.body()[start - first : stop - first]

    async def _get(self, uri: str, start: int, stop: int) -> Transfer:
        reply = await self._session.get(uri, self._checked, None, f"{start}-{stop - 1}")
        if reply.redirected_to:
            if len(self._found_at) >= _MOST_REDIRECTS_KEPT:
                del self._found_at[next(iter(self._found_at))]
            self._found_at[uri] = reply.redirected_to
        return reply

    async def _get_where_found(
        self, uri: str, start: int, stop: int, version: FileVersion
    ) -> Transfer | None:
        """Asking to be redirected again costs a round trip, and counts towards a rate limit."""
        if url := self._found_at.get(uri):
            with contextlib.suppress(ReadError):  # a signed URL expires
                reply = await self._session.get(url, self._checked, None, f"{start}-{stop - 1}")
                if reply.validator() == version.tag:
                    return reply
            self._found_at.pop(uri, None)
        return None
