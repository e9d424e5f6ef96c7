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
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes, Settings

from asyncloader import ConnectionOptions, read_bytes
from asyncloader.storage import Reader, ReadError
from asyncloader.storage.http import hedging, http2

COUNT = 200


class Site:
    """Answers with the path, once `together` requests are waiting."""

    def __init__(self):
        self.versions = Counter()
        self.together = 1
        self.fault = None  # is called in the place of an answer over HTTP/2
        self.most_streams = 100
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
            limit = {SettingCodes.MAX_CONCURRENT_STREAMS: self.site.most_streams}
            self.h2.local_settings = Settings(client=False, initial_values=limit)
            self.h2.initiate_connection()
            transport.write(self.h2.data_to_send())

    def data_received(self, data):
        if self.h2:
            try:
                for event in self.h2.receive_data(data):
                    if isinstance(event, RequestReceived) and not self.transport.is_closing():
                        self.site.answer(2, lambda event=event: self.send_stream(event))
            except ProtocolError:  # as for too many streams
                self.hang_up()
            self.flush()
            return
        self.received += data
        if self.received.endswith(b"\r\n\r\n"):
            path, self.received = self.received.split()[1], b""
            reply = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(path), path)
            self.site.answer(1, lambda: self.transport.write(reply))

    def send_stream(self, event):
        path = dict(event.headers)[b":path"]
        if self.site.fault:
            self.site.fault(self, event.stream_id, path)
        else:
            self.send(event.stream_id, path, len(path), end_stream=True)
        self.flush()

    def send(self, stream, body, length=None, end_stream=False):
        headers = [("content-length", str(length))] if length else []
        self.h2.send_headers(stream, [(":status", "200"), *headers])
        self.h2.send_data(stream, body, end_stream=end_stream)

    def flush(self):
        if not self.transport.is_closing():
            self.transport.write(self.h2.data_to_send())

    def hang_up(self):
        self.flush()
        self.transport.close()


def reset(code):
    return lambda connection, stream: connection.h2.reset_stream(stream, code)


def go_away(connection, stream):
    connection.h2.close_connection(last_stream_id=stream)
    connection.hang_up()


CUTS = {
    "error": reset(ErrorCodes.INTERNAL_ERROR),
    "cancel": reset(ErrorCodes.CANCEL),
    "refusal": reset(ErrorCodes.REFUSED_STREAM),
    "no error": reset(ErrorCodes.NO_ERROR),
    "go away": go_away,
    "hang up": lambda connection, stream: connection.hang_up(),
}


@pytest.fixture
def serve(tmp_path, monkeypatch):
    @contextlib.asynccontextmanager
    async def serving(*protocols, most_streams=100, retries=0, wants_certificate=False):
        context, site = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), Site()
        authority.issue_cert("127.0.0.1").configure_cert(context)
        context.set_alpn_protocols(protocols)
        site.most_streams, connection = most_streams, None
        if wants_certificate:
            authority.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
            client = authority.issue_cert("client").private_key_and_cert_chain_pem
            client.write_to_path(tmp_path / "client.pem")
            connection = ConnectionOptions(client_cert=tmp_path / "client.pem")
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(site), "127.0.0.1", 0, ssl=context, backlog=COUNT
        )
        url = site.url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        reader = Reader(origin=url, connection=connection, retries=retries)
        try:
            for _ in range(17):  # until it knows how large the files are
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
    monkeypatch.setattr(hedging, "_SOONEST_RESTART", 600.0)  # a busy machine is no stall
    return serving


def cut_by(cut, states_length=False):
    def fault(connection, stream, path):
        connection.send(stream, path[:1], len(path) * states_length)
        connection.flush()
        cut(connection, stream)

    return fault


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
        site.fault = cut_by(CUTS["error"])
        await read(20)
        assert site.versions[2] > 0
        site.versions.clear()
        await read(20)
        assert site.versions == {1: 20}


@pytest.mark.parametrize("states_length", [False, True])
@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
async def test_a_body_that_is_cut_is_never_taken_for_the_file(serve, cut, states_length):
    async with serve("h2", "http/1.1", retries=2) as (site, read):
        site.fault = cut_by(cut, states_length)
        await read(5)
        assert site.versions[2] > 0


async def test_a_body_that_ends_before_its_stated_length_is_read_again(serve):
    async with serve("h2", "http/1.1", retries=2) as (site, read):
        site.fault = lambda to, stream, path: to.send(stream, path[:1], len(path), end_stream=True)
        await read(5)
        assert site.versions[2] > 0


async def test_a_server_that_goes_away_after_each_answer_loses_no_read(serve):
    def answer_and_go_away(connection, stream, path):
        connection.send(stream, path, len(path), end_stream=True)
        go_away(connection, stream)

    async with serve("h2", "http/1.1", retries=2) as (site, read):
        site.fault = answer_and_go_away
        await read(20)
        assert site.versions[2] > 0


async def test_a_server_that_allows_few_streams_gets_more_connections(serve):
    async with serve("h2", "http/1.1", most_streams=2) as (site, read):
        site.together = 20
        await read(20)


async def test_a_hedge_does_not_queue_on_the_connection_that_is_stuck(serve, monkeypatch):
    async with serve("h2", "http/1.1") as (site, read):
        monkeypatch.setattr(hedging, "_HEDGES_PER_READ", 100)
        await read(1)
        site.fault = lambda connection, stream, path: None
        await read(4)  # more than the one connection that is open
        assert site.versions[1] >= 5


async def test_a_connection_with_a_client_certificate_is_not_lent_to_a_read_without(serve):
    async with serve("h2", "http/1.1", wants_certificate=True) as (site, read):
        await read(20)
        assert site.versions[2] > 0
        with pytest.raises(ReadError):
            await read_bytes(f"{site.url}/0", retries=0)


async def test_allow_holds_on_an_open_connection(serve):
    async with serve("h2", "http/1.1") as (site, _):
        inside = f"{site.url}/in"
        for _ in range(17):
            assert await read_bytes(f"{inside}/a", allow=inside) == b"/in/a"
        site.together = 8  # more than the connections that are open
        await asyncio.gather(*(read_bytes(f"{inside}/a", allow=inside) for _ in range(8)))
        assert site.versions[2] > 0
        for allow in inside, "https://":  # the second, since loopback is not public
            with pytest.raises(PermissionError, match="allow"):
                await read_bytes(f"{site.url}/out/a", allow=allow)
