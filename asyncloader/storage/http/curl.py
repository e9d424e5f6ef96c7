"""libcurl on the background loop: the process's one pool of connections."""

import asyncio
import contextvars
import math
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import pycurl

from asyncloader.runtime.descriptors import spare_descriptors
from asyncloader.storage.budget import SMALL_READ
from asyncloader.storage.forks import no_fork
from asyncloader.storage.http.places import Places
from asyncloader.storage.http.sockets import BestSockets

Settings = tuple[tuple[int, Any], ...]
"""libcurl's options. Requests that have equal ones skip setting them."""

_COMMON: Settings = (
    (pycurl.NOSIGNAL, 1),
    (pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS),
    (pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1),  # but see http2.py
    (pycurl.PATH_AS_IS, 1),
    (pycurl.TCP_KEEPALIVE, 1),
    (pycurl.BUFFERSIZE, 256 << 10),
    (pycurl.USERAGENT, "asyncloader"),
    (pycurl.ACCEPT_ENCODING, "gzip"),
)
_MOST_CONNECTIONS = 2048
_STREAMS_A_CONNECTION = 32  # a lost packet holds up all of them
_IDLE_SECONDS = 60.0
_STATUS_LINE = re.compile(rb"HTTP/\S+ +(\d{3})")
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-\d+/(?:(\d{1,19})|\*)", re.ASCII | re.IGNORECASE)
_COMPRESSION = re.compile(r"gzip|deflate|\bbr\b|zstd", re.IGNORECASE)


class Extent(NamedTuple):
    """Where in a file a reply starts, and the whole file's size. None is for unknown."""

    start: int | None
    size: int | None


class Transfer:
    """One request, and as much of its reply as has come."""

    # Most transfers never change these, so they cost nothing to make.
    handle: "_Handle | None" = None
    on_reply: "Callable[[Transfer], None] | None" = None
    make_room: "Callable[[Transfer, int], bool] | None" = None
    """Raises `allowance` to hold this many bytes, or says that the transfer must pause."""
    byte_range: str | None = None
    """As in "0-99". Among the settings, it would have all of them set again for each request."""
    paused = is_multiplexed = False
    lacks_length = False  # noted only if it is multiplexed
    size = status = retry_after = 0
    fault = 0  # libcurl's error code, explained in `detail`
    detail = location = ""
    redirected_to = ""  # the URL that gave the reply, if it is on another host
    reason = ""  # the server's own words for a refusal
    is_transient = False  # the refusal may pass, whatever its status says
    overdue = False  # it used up all the time that it was allowed
    waited = 0.0  # before it was given up
    head_ended = False  # the reply is known not to have broken off among its headers

    def __init__(self, max_bytes: int, keep_headers: bool) -> None:
        self.max_bytes = max_bytes
        self.headers: dict[str, str] | None = {} if keep_headers else None
        self.allowance = SMALL_READ if max_bytes > SMALL_READ else max_bytes
        self.parts: list[bytes] = []

    def write(self, data: bytes) -> int | None:
        size = self.size + len(data)
        if size > self.allowance:
            if size > self.max_bytes:
                self.size = size
                return 0  # makes libcurl fail the transfer
            if self.make_room and not self.make_room(self, size):
                self.paused = True
                return pycurl.WRITEFUNC_PAUSE
        self.size = size
        self.parts.append(data)
        return None

    def write_header(self, line: bytes) -> None:
        assert self.headers is not None
        name, colon, value = line.decode("latin-1").partition(":")
        if colon and "/" not in name:
            self.headers[name.lower()] = value.strip()
        elif status_line := _STATUS_LINE.match(line):
            self.status = int(status_line[1])
            self.headers.clear()
            self.head_ended = False
        elif line.isspace():
            self.head_ended = True

    def announce(self) -> None:
        """Tell whoever waits for the reply, once."""
        on_reply, self.on_reply = self.on_reply, None
        if on_reply:
            on_reply(self)

    def is_usable_despite_fault(self) -> bool:
        return False

    def body(self) -> bytes:
        return b"".join(self.parts)

    def header(self, name: str) -> str:
        return self.headers.get(name, "") if self.headers else ""

    def is_compressed(self) -> bool:
        encoding = self.header("content-encoding")
        return bool(encoding and _COMPRESSION.search(encoding))

    def extent(self) -> Extent:
        if self.status == 206:
            if not (stated := _CONTENT_RANGE.fullmatch(self.header("content-range"))):
                return Extent(None, None)
            start, size = int(stated[1]), stated[2] or ""
        else:
            start = 0
            is_file = self.status < 300 and not self.header("transfer-encoding")
            size = self.header("content-length") if is_file else ""
        # Lengths and ranges count the compressed bytes.
        return Extent(start, int(size) if size.isdecimal() and not self.is_compressed() else None)

    def validator(self) -> str | None:
        """The request header that asks whether this content has changed."""
        if tag := self.header("etag"):
            return f"If-None-Match: {tag}"
        # A date counts whole seconds: a file written in this very second may yet change unseen.
        if (date := self.header("last-modified")) and date != self.header("date"):
            return f"If-Modified-Since: {date}"
        return None


class _Handle(pycurl.Curl):
    # pycurl looks in the class before the instance, so these can have no defaults.
    settings: Settings | None
    keeps_headers: bool
    byte_range: str | None
    transfer: Transfer | None


class Client:
    """Drives transfers. Every method is for the loop's own thread.

    Each call into libcurl lets go of the GIL, and may have to wait for a decoder to get it back.
    So transfers are added together and removed together, with little Python in between.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        connections = self._most_connections = _connection_limit()
        self.capacity = connections - connections // 16  # the rest is for hedges and streams
        self.connections = Places(loop, self.capacity)
        self._context = contextvars.Context()  # a caller's context would keep its batch alive
        self._idle: list[_Handle] = []
        self._unsent: dict[_Handle, None] = {}
        self._run_is_due = False
        self._timer: asyncio.Handle | None = None
        self._timer_due = math.inf
        self._sockets = self._context.run(BestSockets, loop, self._act, self._collect)
        self._multi = self._new_multi()
        self._started = self._stopped = 0
        self._idle_check: asyncio.Handle | None = None

    def _new_multi(self) -> pycurl.CurlMulti:
        multi = pycurl.CurlMulti()
        multi.setopt(pycurl.M_MAXCONNECTS, self._most_connections)
        multi.setopt(pycurl.M_MAX_TOTAL_CONNECTIONS, self._most_connections)
        multi.setopt(pycurl.M_MAX_CONCURRENT_STREAMS, _STREAMS_A_CONNECTION)
        multi.setopt(pycurl.M_SOCKETFUNCTION, self._sockets.watch)
        return multi

    def start(self, transfer: Transfer, url: str, settings: Settings) -> None:
        handle = self._idle.pop() if self._idle else _Handle()
        keeps_headers = transfer.headers is not None  # on demand only: each line takes the GIL
        old = getattr(handle, "settings", None)
        if (old is not settings and old != settings) or handle.keeps_headers > keeps_headers:
            handle.settings = None
            handle.reset()
            for option, value in _COMMON + settings:
                handle.setopt(option, value)
            handle.settings, handle.byte_range = settings, None
        if handle.byte_range != transfer.byte_range:
            handle.setopt(pycurl.RANGE, transfer.byte_range)
            handle.byte_range = transfer.byte_range
        handle.keeps_headers = keeps_headers
        if keeps_headers:
            handle.setopt(pycurl.HEADERFUNCTION, transfer.write_header)
        handle.setopt(pycurl.URL, url)
        handle.setopt(pycurl.WRITEFUNCTION, transfer.write)
        handle.transfer, transfer.handle = transfer, handle
        self._unsent[handle] = None
        if not self._run_is_due:
            self._run_soon()
        self._started += 1
        if self._idle_check is None:
            self._check_idle_later()

    def stop(self, transfer: Transfer) -> None:
        """Let go of a transfer. If it is still under way, its connection is closed."""
        if handle := transfer.handle:
            if handle in self._unsent:
                del self._unsent[handle]
            else:
                self._multi.remove_handle(handle)
                self._run_soon()  # another may be waiting for its connection
            self._release(transfer, handle)

    def _release(self, transfer: Transfer, handle: _Handle) -> None:
        handle.setopt(pycurl.WRITEFUNCTION, len)  # an idle handle must not keep the body alive
        if handle.keeps_headers:
            handle.setopt(pycurl.HEADERFUNCTION, len)
        handle.transfer = transfer.handle = transfer.make_room = None
        self._idle.append(handle)
        self._stopped += 1

    def resume(self, transfer: Transfer) -> None:
        """Go on with a transfer whose `write` paused it."""
        if transfer.paused and transfer.handle:
            transfer.paused = False
            try:
                transfer.handle.pause(pycurl.PAUSE_CONT)
            except pycurl.error as error:
                self._multi.remove_handle(transfer.handle)
                self._finish(transfer, *error.args)
            self._run_soon()

    def _check_idle_later(self) -> None:
        self._idle_check = self.loop.call_later(
            _IDLE_SECONDS, self._hang_up_if_idle, self._started, context=self._context
        )

    def _hang_up_if_idle(self, started_before: int) -> None:
        """Give the descriptors back: libcurl closes old connections only when it is used."""
        if started_before == self._started == self._stopped:
            self._multi.close()
            self._multi, self._idle, self._idle_check = self._new_multi(), [], None
        else:
            self._check_idle_later()

    def _act(self, descriptor: int) -> None:
        self._multi.socket_action(descriptor, 0)

    def _run_soon(self) -> None:
        if not (self._run_is_due or self.loop.is_closed()):
            self._run_is_due = True
            self.loop.call_soon(self._run, context=self._context)

    def _run(self) -> None:
        """Send what was started in the loop's last turn, and do what else libcurl has due."""
        unsent, self._unsent, self._run_is_due = self._unsent, {}, False
        with no_fork:
            add = self._multi.add_handle
            for handle in unsent:
                add(handle)
            self._act(pycurl.SOCKET_TIMEOUT)
            self._collect()

    def _collect(self) -> None:
        ended: tuple[int, Any, Any] = self._multi.info_read()
        _, succeeded, failed = ended
        remove = self._multi.remove_handle
        for handle in succeeded:
            remove(handle)
        for handle in succeeded:
            self._finish(handle.transfer)
        for handle, fault, detail in failed:
            remove(handle)
            self._finish(handle.transfer, fault, detail)
        self._set_timer()

    def _finish(self, transfer: Transfer, fault: int = 0, detail: str = "") -> None:
        handle: Any = transfer.handle
        transfer.fault, transfer.detail = fault, detail
        transfer.status = handle.getinfo(pycurl.RESPONSE_CODE)
        if handle.getinfo(pycurl.INFO_HTTP_VERSION) == pycurl.CURL_HTTP_VERSION_2_0:
            transfer.is_multiplexed = True
            transfer.lacks_length = handle.getinfo(pycurl.CONTENT_LENGTH_DOWNLOAD_T) < 0
        if not (fault or transfer.size or transfer.head_ended):
            # libcurl takes a hang-up among the headers for the end of an empty body.
            if transfer.headers is None:
                transfer.head_ended = handle.getinfo(pycurl.CONTENT_LENGTH_DOWNLOAD_T) == 0
            else:
                transfer.status, transfer.fault = 0, pycurl.E_PARTIAL_FILE
        if transfer.status not in (200, 206):
            transfer.status = transfer.status or _refusal_by_proxy(handle)
            transfer.retry_after = handle.getinfo(pycurl.RETRY_AFTER)
            written = transfer.header("location").encode("latin-1")
            transfer.location = os.fsdecode(
                written or handle.getinfo_raw(pycurl.REDIRECT_URL) or ""
            )
        self._release(transfer, handle)
        transfer.announce()

    def _set_timer(self) -> None:
        """Asking once is cheaper than libcurl's timer callback, which comes for every request."""
        if self._run_is_due or (milliseconds := self._multi.timeout()) < 0:
            return
        if (due := self.loop.time() + milliseconds / 1000) < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = self.loop.call_at(due, self._on_timer, context=self._context)

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, math.inf
        self._run()


def _refusal_by_proxy(handle: Any) -> int:
    status: int = handle.getinfo(pycurl.HTTP_CONNECTCODE)
    return status if status >= 400 else 0


def _connection_limit() -> int:
    """Three quarters of the descriptors that the process may still open."""
    return max(4, min(spare_descriptors() * 3 // 4, _MOST_CONNECTIONS))


# A forked child keeps its parent's client: closing it would end the parent's TLS sessions.
_clients: dict[asyncio.AbstractEventLoop, Client] = {}


def shared_client() -> Client:
    """The running loop's client."""
    loop = asyncio.get_running_loop()
    if loop not in _clients:
        _clients[loop] = Client(loop)
    return _clients[loop]
