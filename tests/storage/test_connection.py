"""Header functions, the User-Agent and certificates, from the options to the server."""

import asyncio
import contextvars
import inspect
import os
import pickle
import socket
import ssl
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

import asyncloader
from asyncloader import ConnectionOptions, CsvImageDataset, DataLoader, read_bytes
from asyncloader.storage import AccessDeniedError, Reader, ReadError, open_reader
from asyncloader.storage.http import header_function
from tests.support import sample_folder
from tests.support.server import Server, redirect, short_body, status

FILES = {"a": b"content"}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(header_function, "monotonic", lambda: now[0])
    return now


@dataclass
class Tokens:
    """A new token on each call. As a dataclass with `==`, it has no hash."""

    calls: int = 0
    error: Exception | None = None

    def __call__(self):
        self.calls += 1
        if self.error:
            raise self.error
        return {"X-Token": str(self.calls)}

    async def later(self):
        await asyncio.sleep(0)
        return self()


def accept_from(server, oldest):
    server.fault = lambda r: None if int(r.headers.get("x-token", 0)) >= oldest else status(401)


@pytest.mark.parametrize("form", [lambda t: t, lambda t: t.later, lambda t: lambda: t.later()])
async def test_an_expired_token_is_renewed_once_for_all_reads(server, form):
    tokens = Tokens()
    headers = form(tokens)
    for generation in (1, 2, 3):
        accept_from(server, generation)
        reads = [read_bytes(f"{server.url}/a", headers=headers, retries=0) for _ in range(20)]
        assert await asyncio.gather(*reads) == [b"content"] * 20
        assert tokens.calls == generation


async def test_headers_are_renewed_in_time_and_outlive_a_failure(server, clock):
    tokens = Tokens()
    reader, url = Reader(origin=server.url, headers=tokens), f"{server.url}/a"
    for clock[0], tokens.error in [(0, None), (29, None), (30, None), (60, KeyError("down"))]:
        await reader.read(url)
    assert [request.headers["x-token"] for request in server.requests] == list("1122")
    accept_from(server, 3)
    with pytest.raises(AccessDeniedError, match=r"headers function failed: KeyError.*down"):
        await reader.read(url)
    tokens.error = None
    assert await reader.read(url) == b"content"


async def test_a_real_refusal_is_raised(server):
    server.fault = lambda request: status(403)
    with pytest.raises(AccessDeniedError, match="403"):
        await read_bytes(f"{server.url}/a", headers=Tokens())
    assert len(server.requests) == 3


async def test_a_stream_goes_on_with_a_new_token(server):
    accept_from(server, 2)
    server.script("a", short_body())
    chunks = Reader(origin=server.url, headers=Tokens()).stream(f"{server.url}/a")
    assert b"".join([chunk async for chunk in chunks]) == b"content"


@pytest.mark.full
async def test_a_bucket_takes_a_function_too(server):
    server.files = {"bucket/a": b"content"}
    accept_from(server, 2)
    options = {"endpoint": server.url, "anonymous": True}
    assert (
        await read_bytes("s3://bucket/a", headers=Tokens(), storage_options=options) == b"content"
    )


USER = contextvars.ContextVar("USER")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: "secret", "must be a dict"),
        (lambda: {"X-Token": "secret\r\nX: 1"}, "line break"),
        (lambda: {"range": "bytes=0-1"}, "Range"),
        (lambda: {"X-Token": USER.get()}, "LookupError"),
    ],
)
async def test_unusable_functions(server, function, message):
    USER.set("secret")
    with pytest.raises(AccessDeniedError, match=message) as caught:
        await read_bytes(f"{server.url}/a", headers=function)
    assert ("secret" in str(caught.value), server.requests) == (False, [])


async def test_a_function_that_hangs(server):
    with pytest.raises(AccessDeniedError, match="no result within timeout"):
        await read_bytes(f"{server.url}/a", headers=asyncio.Event().wait, timeout=0.05)


async def test_every_host_gets_the_user_agent_and_one_the_token(server):
    with Server(FILES) as other:
        server.script("a", redirect(f"{other.url}/a"))
        connection = ConnectionOptions(user_agent="mine/1.0")
        await read_bytes(f"{server.url}/a", headers=Tokens(), connection=connection)
        await read_bytes(f"{other.url}/a")
    sent = [
        (r.headers["user-agent"], "x-token" in r.headers) for r in server.requests + other.requests
    ]
    assert sent == [("mine/1.0", True), ("mine/1.0", False), ("asyncloader", False)]


@pytest.fixture
def authority(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    for name in ("one", "two"):
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(f"{name}.pem")
    return authority


def server_context(authority, clients):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = clients
    return context


def secure_server(authority, files=FILES, clients=ssl.CERT_OPTIONAL):
    """It answers "whoami" with the name in the client's certificate."""

    async def whoami(exchange):
        shown = exchange.writer.get_extra_info("peercert")
        await exchange.send(200, {}, shown["subjectAltName"][0][1].encode() if shown else b"nobody")

    server = Server(files, tls=server_context(authority, clients))
    server.fault = lambda request: whoami if request.name == "whoami" else None
    return server


def showing(name=None):
    return ConnectionOptions(ca_certs="ca.pem", client_cert=name and f"{name}.pem")


async def test_open_connections_share_no_trust_and_no_certificate(authority):
    with secure_server(authority) as server, secure_server(authority) as other:
        url = f"{server.url}/whoami"
        for name in ("one", None, "two", "one"):
            assert await read_bytes(url, connection=showing(name)) == (name or "nobody").encode()
        with pytest.raises(ReadError, match="ca_certs"):
            await read_bytes(url)
        server.script("whoami", redirect(f"{other.url}/whoami"))
        assert await read_bytes(url, connection=showing("one")) == b"nobody"


async def test_a_locked_key(authority):
    issued = authority.issue_cert("three")
    issued.cert_chain_pems[0].write_to_path("three.pem")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    Path("key").write_bytes(
        key.private_bytes(*form, serialization.BestAvailableEncryption(b"s3cr"))
    )
    files = {"ca_certs": "ca.pem", "client_cert": "three.pem", "client_key": "key"}
    with pytest.raises(ValueError, match="key_password"):
        ConnectionOptions(**files)
    connection = ConnectionOptions(**files, key_password="s3cr")
    assert "s3cr" not in repr(connection)
    with secure_server(authority) as server:
        assert await read_bytes(f"{server.url}/whoami", connection=connection) == b"three"


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        ({"user_agent": "a\r\nX: 1"}, ValueError, "one line"),
        ({"ca_certs": "missing.pem"}, FileNotFoundError, "ca_certs"),
        ({"ca_certs": False}, TypeError, "ca_certs must be a path"),
        ({"ca_certs": __file__}, ValueError, "no certificate"),
        ({"client_cert": "-----BEGIN PRIVATE KEY-----"}, ValueError, "not its contents"),
        ({"client_cert": "one.pem", "client_key": "two.pem"}, ValueError, "its own key"),
        ({"client_key": "one.pem"}, ValueError, "need client_cert"),
    ],
)
def test_unusable_options(authority, given, kind, message):
    with pytest.raises(kind, match=message):
        ConnectionOptions(**given)


async def test_the_cache_keeps_askers_apart(authority):
    def cached(**options):
        return open_reader(server.url, cache="cache", immutable=True, **options)

    with secure_server(authority) as server:
        url = f"{server.url}/whoami"
        for name in ("one", "two", None) * 2:
            assert await cached(connection=showing(name)).read(url) == (name or "nobody").encode()
        assert len(server.requests) == 3

        url = f"{server.url}/a"
        first = cached(connection=showing(), headers=Tokens())
        assert await first.read(url) == b"content"
        server.fault = lambda request: status(403)
        assert await pickle.loads(pickle.dumps(first)).read(url) == b"content"  # as in a worker
        for headers in (Tokens(), None):
            with pytest.raises(AccessDeniedError):
                await cached(connection=showing(), headers=headers).read(url)


def test_everything_that_takes_headers_takes_a_connection():
    public = [getattr(asyncloader, name) for name in asyncloader.__all__]
    takes = [inspect.signature(each).parameters for each in public if inspect.isfunction(each)]
    takes += [
        inspect.signature(each.__init__).parameters for each in public if inspect.isclass(each)
    ]
    assert {"connection" in names for names in takes if "headers" in names} == {True}


def test_the_options_reach_workers(authority, tmp_path):
    sample_folder.fill(tmp_path)
    connection = ConnectionOptions(user_agent="mine", ca_certs="ca.pem", client_cert="one.pem")
    with secure_server(authority, tmp_path, ssl.CERT_REQUIRED) as server:
        dataset = CsvImageDataset(
            "train.csv",
            f"{server.url}/images",
            headers=lambda: {"X-Process": str(os.getpid())},
            connection=connection,
        )
        loaded = sum(DataLoader(dataset, 4, num_workers=1, collate_fn=len))
    assert loaded == len(dataset)
    assert {request.headers["user-agent"] for request in server.requests} == {"mine"}
    assert str(os.getpid()) not in {request.headers["x-process"] for request in server.requests}


async def test_a_server_that_wants_a_certificate_says_so(authority):
    """asyncio's own TLS server hangs up without the alert that others send."""
    context = server_context(authority, ssl.CERT_REQUIRED)

    def refuse():
        peer = context.wrap_socket(listener.accept()[0], True, do_handshake_on_connect=False)
        with peer:
            with pytest.raises(ssl.SSLError):
                peer.do_handshake()
            finished.wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        finished, url = threading.Event(), f"https://127.0.0.1:{listener.getsockname()[1]}/a"
        refusing = asyncio.create_task(asyncio.to_thread(refuse))
        try:
            with pytest.raises(AccessDeniedError, match="wants a client certificate"):
                await read_bytes(url, connection=showing())
        finally:
            finished.set()
            await refusing
