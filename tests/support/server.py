"""A real HTTP server on loopback, on a thread of its own, that misbehaves on request.

    with Server({"a.jpg": data}) as server:               # or a folder
        server.script("a.jpg", status(503), reset)         # its next two requests; then healthy
        server.fault = lambda request: stall if ... else None
        await read_bytes(f"{server.url}/a.jpg")
        assert len(server.requests) == 3

A fault is an async function that answers an `Exchange` in the place of `serve`.
"""

import asyncio
import contextlib
import gzip
import hashlib
import itertools
import socket
import struct
import threading
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str  # as it was sent
    name: str  # the file that it asks for
    headers: dict  # names in lower case
    connection: int
    status: int | None = None  # set once it is answered


class Server:
    def __init__(self, files=None, *, latency=0.0, etags=True, ranges=True, tls=None):
        """`files` is a folder, or a dict of names and bytes; either may change while it runs."""
        self.files = {} if files is None else files
        self.latency = latency
        self.etags = etags
        self.ranges = ranges
        self.fault = lambda request: None
        self.requests = []
        self.connections = 0
        self.in_flight = 0
        self.most_in_flight = 0
        self._tls = tls
        self._scripts = defaultdict(deque)
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def script(self, name, *faults):
        """Answer the next requests for `name` with these faults, one each."""
        self._scripts[name].extend(faults)

    def requests_for(self, name):
        return [request for request in self.requests if request.name == name]

    def content(self, name):
        if isinstance(self.files, Mapping):
            return self.files.get(name)
        path = Path(self.files, name)
        return path.read_bytes() if path.is_file() else None

    def __enter__(self):
        ready = threading.Event()

        def serve():  # Windows' default loop has no add_reader
            with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                runner.run(self._run(ready))

        self._thread = threading.Thread(target=serve, name="test-server", daemon=True)
        self._thread.start()
        ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    async def _run(self, ready):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        self._socket.setblocking(False)
        self._socket.listen(4096)
        self._talks = set()
        self._loop.add_reader(self._socket, self._accept)
        ready.set()
        await self._stopping.wait()
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _accept(self):
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while True:
                peer, _ = self._socket.accept()
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connections += 1
                talk = self._loop.create_task(self._talk(peer, self.connections))
                self._talks.add(talk)
                talk.add_done_callback(self._talks.discard)
                talk.add_done_callback(lambda _, peer=peer: peer.close())

    async def _talk(self, peer, connection):
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            transport, _ = await self._loop.connect_accepted_socket(
                lambda: protocol, peer, ssl=self._tls
            )
            writer = asyncio.StreamWriter(transport, protocol, reader, self._loop)
            try:
                while not writer.is_closing():
                    request = await _parse(reader, connection)
                    await self._answer(Exchange(self, request, reader, writer))
            finally:
                transport.abort()

    async def _answer(self, exchange):
        self.requests.append(exchange.request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            script = self._scripts.get(exchange.request.name)
            fault = script.popleft() if script else self.fault(exchange.request)
            if self.latency:
                await asyncio.sleep(self.latency)
            await (fault or serve)(exchange)
        finally:
            self.in_flight -= 1


async def _parse(reader, connection):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
    method, target, _ = first.split(" ")
    fields = (line.partition(":") for line in lines)
    headers = {name.lower(): value.strip() for name, _, value in fields}
    await reader.readexactly(int(headers.get("content-length", 0)))
    return Request(method, target, unquote(urlsplit(target).path)[1:], headers, connection)


@dataclass
class Exchange:
    server: Server
    request: Request
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def healthy(self):
        """The status, headers and body of the right answer."""
        body, asked = self.server.content(self.request.name), self.request.headers
        if body is None:
            return 404, {}, b"no such file"
        headers = {}
        if self.server.etags:
            headers["ETag"] = f'"{hashlib.sha1(body).hexdigest()}"'
            if asked.get("if-none-match") == headers["ETag"]:
                return 304, headers, b""
        if self.server.ranges and "range" in asked:
            first, last = asked["range"].removeprefix("bytes=").split("-")
            first, last = int(first), min(int(last or len(body)), len(body) - 1)
            if first > last:
                return 416, {"Content-Range": f"bytes */{len(body)}"}, b""
            headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
            return 206, headers, body[first : last + 1]
        return 200, headers, body

    async def send(self, code, headers, body, *, cut=None):
        """Send a reply, but only `cut` bytes of its body. A header set to None is left out."""
        self.request.status = code
        fields = {"Content-Length": len(body)} | headers
        lines = "".join(f"{k}: {v}\r\n" for k, v in fields.items() if v is not None)
        body = b"" if self.request.method == "HEAD" else body[:cut]
        await self.write(f"HTTP/1.1 {code} Status\r\n{lines}\r\n".encode() + body)

    async def write(self, data):
        self.writer.write(data)
        await self.writer.drain()

    async def hang_up(self):
        self.writer.close()
        await self.writer.wait_closed()


async def serve(exchange):
    await exchange.send(*exchange.healthy())


def status(code, headers=None, body=b""):
    return lambda exchange: exchange.send(code, headers or {}, body)


def changed_headers(headers):
    """The right answer, but with these headers in the place of its own."""

    async def fault(exchange):
        code, own, body = exchange.healthy()
        await exchange.send(code, own | headers, body)

    return fault


def redirect(location, code=302):
    return status(code, {"Location": location})


async def reset(exchange):
    peer = exchange.writer.get_extra_info("socket")
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    exchange.writer.transport.abort()


async def stall(exchange):
    """Say nothing until the client gives up."""
    await exchange.reader.read()


def short_body(size=None, then=Exchange.hang_up):
    """Promise the whole body, send `size` bytes (half, by default), and hang up or do `then`."""

    async def fault(exchange):
        code, headers, body = exchange.healthy()
        await exchange.send(code, headers, body, cut=len(body) // 2 if size is None else size)
        await then(exchange)

    return fault


def cut_head(text):
    """Hang up among the headers."""

    async def fault(exchange):
        await exchange.write(text)
        await exchange.hang_up()

    return fault


def drip(interval=0.05):
    """Send the body a byte at a time."""

    async def fault(exchange):
        code, headers, body = exchange.healthy()
        await exchange.send(code, headers, body, cut=0)
        for byte in body:
            await exchange.write(bytes([byte]))
            await asyncio.sleep(interval)

    return fault


def delay(seconds, then=serve):
    async def fault(exchange):
        await asyncio.sleep(seconds)
        await then(exchange)

    return fault


def hold(event, then=serve):
    """Answer once a `threading.Event` is set."""

    async def fault(exchange):
        while not event.is_set():
            await asyncio.sleep(0.002)
        await then(exchange)

    return fault


async def endless(exchange):
    await exchange.send(200, {"Content-Length": None}, b"")
    for block in itertools.repeat(bytes(1 << 16)):
        await exchange.write(block)
        await asyncio.sleep(0)


def gzipped(cut=None):
    """Compress the whole file for the trip; with `cut`, hang up after that many bytes."""

    async def fault(exchange):
        body = gzip.compress(exchange.server.content(exchange.request.name), 1)
        await exchange.send(200, {"Content-Encoding": "gzip"}, body, cut=cut)
        if cut is not None:
            await exchange.hang_up()

    return fault


async def chunked(exchange):
    """Answer without saying the length first."""
    code, headers, body = exchange.healthy()
    headers |= {"Content-Length": None, "Transfer-Encoding": "chunked"}
    chunk = b"%x\r\n%s\r\n" % (len(body), body) if body else b""
    await exchange.send(code, headers, chunk + b"0\r\n\r\n")
