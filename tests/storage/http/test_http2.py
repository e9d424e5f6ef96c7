"""HTTP/2, against a real server that also speaks HTTP/1.1."""

import asyncio
import contextlib
import ssl
from collections import Counter

import pytest
import trustme
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import RequestReceived

from asyncloader.storage import Reader
from asyncloader.storage.http import hedging, http2

COUNT = 200


class Site:
    """Answers with the path, once `together` requests are waiting."""

    def __init__(self):
        self.versions = Counter()
        self.together = 1
        self.breaks = False
        self.connections = []
        self._waiting = []

    def answer(self, version, send):
        self.versions[version] += 1
        self._waiting.append(send)
        if len(self._waiting) >= self.together:
            while self._waiting:
                self._waiting.pop()()


class Connection(asyncio.Protocol):
    def __init__(self, site):
        self.site, self.h2, self.received = site, None, b""

    def connection_made(self, transport):
        self.transport = transport
        self.site.connections.append(transport)
        if transport.get_extra_info("ssl_object").selected_alpn_protocol() == "h2":
            self.h2 = H2Connection(H2Configuration(client_side=False))
            self.h2.initiate_connection()
            transport.write(self.h2.data_to_send())

    def data_received(self, data):
        if self.h2:
            for event in self.h2.receive_data(data):
                if isinstance(event, RequestReceived):
                    self.site.answer(2, lambda event=event: self.send_stream(event))
            self.transport.write(self.h2.data_to_send())
            return
        self.received += data
        if self.received.endswith(b"\r\n\r\n"):
            path, self.received = self.received.split()[1], b""
            reply = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(path), path)
            self.site.answer(1, lambda: self.transport.write(reply))

    def send_stream(self, event):
        path = dict(event.headers)[b":path"]
        self.h2.send_headers(event.stream_id, [(":status", "200")])
        if self.site.breaks:
            self.h2.send_data(event.stream_id, path[:1])
            self.h2.reset_stream(event.stream_id, ErrorCodes.INTERNAL_ERROR)
        else:
            self.h2.send_data(event.stream_id, path, end_stream=True)
        self.transport.write(self.h2.data_to_send())


@pytest.fixture
def serve(tmp_path, monkeypatch):
    @contextlib.asynccontextmanager
    async def serving(*protocols):
        context, site = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), Site()
        authority.issue_cert("127.0.0.1").configure_cert(context)
        context.set_alpn_protocols(protocols)
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(site), "127.0.0.1", 0, ssl=context, backlog=COUNT
        )
        url, reader = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", Reader(retries=0)
        try:
            for _ in range(20):  # until it knows how large the files are
                await reader.read(f"{url}/first")
            site.versions.clear()
            yield site, lambda count: read_together(reader, url, count)
        finally:
            server.close()
            for transport in site.connections:
                transport.abort()
            await asyncio.sleep(0)

    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(hedging, "_HEDGES_PER_READ", 0)
    return serving


async def read_together(reader, url, count):
    bodies = await asyncio.gather(*(reader.read(f"{url}/{number}") for number in range(count)))
    assert bodies == [b"/%d" % number for number in range(count)]


async def test_small_files_share_connections(serve):
    async with serve("h2", "http/1.1") as (site, read):
        site.together = 4
        await read(4)  # more than the one connection that is open
        site.together = COUNT
        await read(COUNT)
        assert site.versions[2] >= COUNT - 1
        assert len(site.connections) < COUNT / 4


async def test_a_server_without_it_still_gets_its_requests_together(serve):
    async with serve("http/1.1") as (site, read):
        site.together = 20
        await read(20)
        assert site.versions == {1: 20}


async def test_large_files_get_a_connection_each(serve, monkeypatch):
    monkeypatch.setattr(http2, "LARGEST_USUAL_FILE", 1)
    async with serve("h2", "http/1.1") as (site, read):
        site.together = 20
        await read(20)
        assert site.versions == {1: 20}


async def test_a_broken_stream_is_read_again_without_it_and_costs_no_retry(serve):
    async with serve("h2", "http/1.1") as (site, read):
        site.breaks = True
        await read(20)
        assert site.versions[2] > 0
        site.versions.clear()
        await read(20)
        assert site.versions == {1: 20}
