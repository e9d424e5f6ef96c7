"""What is sent, to whom, and who is trusted."""

import asyncio
import base64
import ssl

import pytest
import trustme

from asyncloader.storage import AccessDeniedError, Reader, ReadError, read_bytes
from asyncloader.storage.http.hosts import Host
from tests.support.server import Server, redirect, short_body, status

FILES = {"a": b"content"}
TOKEN = {"Authorization": "Bearer secret", "X-Key": "secret"}


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        *((target, target) for target in ["/a%2Fb%2f%7E~?s=%2F%2b+%7e&x=[1]|{}", "/x/../y//z?"]),
        ("/a b/é.jpg?q=a b#part", "/a%20b/%C3%A9.jpg?q=a%20b"),
        ("/a\r\nX: 1\0", "/a%0D%0AX:%201%00"),
    ],
)
async def test_urls_are_sent_byte_for_byte(server, written, sent):
    server.fault = lambda request: status(200)
    await read_bytes(server.url + written)
    assert server.requests[0].target == sent


def test_international_host_names():
    host = Host("https://é:é@bücher.example:8443", Reader().options)
    assert (
        host.url_for(f"{host.root}/ü") == "https://%C3%A9:%C3%A9@xn--bcher-kva.example:8443/%C3%BC"
    )


@pytest.mark.parametrize("url", ["http://", "http://user:se/cret@127.0.0.1/a", "http://[::1/a"])
async def test_malformed_urls(url):
    with pytest.raises(ReadError, match=r"malformed|bad/illegal") as caught:
        await read_bytes(url)
    assert "cret" not in str(caught.value)


async def test_headers_go_only_to_their_origin(server, other):
    reader = Reader(origin=f"{server.url.upper()}/images", headers=TOKEN | {"X-Empty": ""})
    server.script("away", redirect("/still-here"))
    server.script("still-here", redirect(f"{other.url}/a"))
    for url in (f"{server.url}/a", f"{other.url}/a", f"{server.url}/away"):
        assert await reader.read(url) == b"content"
    assert await Reader().read(f"{server.url}/a") == b"content"
    assert [r.headers.get("x-key") for r in server.requests] == ["secret"] * 3 + [None]
    assert server.requests[0].headers["x-empty"] == ""
    assert len(other.requests) == 2
    assert "secret" not in repr(other.requests) + repr(reader) + repr(reader.options)


async def test_a_refusal_says_when_headers_were_kept_back(server):
    server.script("a", status(401))
    with pytest.raises(AccessDeniedError, match=r"headers were not sent.*origin="):
        await Reader(origin="a/folder", headers=TOKEN).read(f"{server.url}/a")


async def test_a_password_in_the_url_goes_only_to_its_host(server, other):
    server.script("a", redirect(f"{other.url}/a"))
    await read_bytes(server.url.replace("//", "//user:p%2Fw@") + "/a")
    await read_bytes(f"{server.url}/a")
    basic = f"Basic {base64.b64encode(b'user:p/w').decode()}"
    sent = [request.headers.get("authorization") for request in server.requests + other.requests]
    assert sent == [basic, None, None]


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
async def test_proxy_variables(server, other, monkeypatch, variable):
    monkeypatch.setenv(variable, other.url)
    await Reader().read(f"{server.url}/a")
    assert ([r.target for r in other.requests], server.requests) == ([f"{server.url}/a"], [])
    other.script("é", status(200))
    await Reader().read(f"{server.url}/%c3%a9")
    assert other.requests.pop().target == f"{server.url}/%c3%a9"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    await Reader().read(f"{server.url}/a")
    assert (len(other.requests), len(server.requests)) == (1, 1)


@pytest.fixture
def authority(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


def secure_server(authority, name="127.0.0.1"):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return Server(FILES, tls=context)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_https_trusts_the_named_certificates(authority, tmp_path, monkeypatch, variable):
    with secure_server(authority) as server:
        with pytest.raises(ReadError, match=r"certificate.*SSL_CERT_FILE"):
            await Reader().read(f"{server.url}/a")
        assert (server.connections, server.requests) == (1, [])
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        server.script("a", short_body())
        assert await Reader().read(f"{server.url}/a") == b"content"


async def test_certificates_named_after_a_failure_are_used(authority, tmp_path, monkeypatch):
    with secure_server(authority) as server:
        with pytest.raises(ReadError, match="SSL_CERT_FILE"):
            await read_bytes(f"{server.url}/a")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        reads = [read_bytes(f"{server.url}/a") for _ in range(4)]
        assert await asyncio.gather(*reads) == [b"content"] * 4


async def test_https_checks_the_name(authority, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with secure_server(authority, "example.org") as server, pytest.raises(ReadError, match="match"):
        await Reader().read(f"{server.url}/a")


async def test_https_through_a_proxy_shows_it_no_headers(authority, other, tmp_path, monkeypatch):
    async def copy(source, sink):
        while data := await source.read(1 << 16):
            sink.write(data)

    async def tunnel(exchange):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        try:
            await exchange.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(copy(exchange.reader, writer), copy(reader, exchange.writer))
        finally:
            writer.close()

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("HTTPS_PROXY", other.url)
    with secure_server(authority) as server:
        reader = Reader(origin=server.url, headers=TOKEN)
        other.fault = lambda request: status(407)
        with pytest.raises(ReadError, match="407 Proxy Authentication Required"):
            await reader.read(f"{server.url}/a")
        other.fault = lambda request: tunnel
        assert [chunk async for chunk in reader.stream(f"{server.url}/a")] == [b"content"]
    assert [request.method for request in other.requests] == ["CONNECT"] * 2
    assert "secret" not in repr(other.requests)
    assert server.requests[0].headers["x-key"] == "secret"
