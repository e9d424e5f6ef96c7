"""URIs from callers. Reads go only to these tests' own files and loopback servers."""

import asyncio
import os
import socket
import ssl
from pathlib import Path

import pytest
import trustme

from asyncloader import ConnectionOptions, read_bytes
from asyncloader.storage import NotAllowedError, NotFoundError, ReadTimeoutError
from asyncloader.storage.allow import Allowed
from asyncloader.storage.http import public_address
from tests.support.server import Server, redirect, reset, stall, status

FILES = {"public/a": b"content", "secret": b"secret"}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and named pipes")


def admits(allow, uri):
    """Judges the text alone."""
    try:
        Allowed.parse(allow, None).check_remote(uri)
    except NotAllowedError:
        return False
    return True


@pytest.mark.parametrize(
    ("entry", "inside", "outside"),
    [
        (
            "https://",
            "https://a.test/x/../y HTTPS://[::1]:8/",
            "http://a.test/ s3://a/b https:// /a",
        ),
        ("https", "https://a.test", "https:/a.test https:a.test https:///a.test"),
        (
            "https://a.test",
            "https://A.test:443/b https://u:p@a.test/ https://a.test?x=@b.test https://a.test#b",
            r"http://a.test/ https://a.test:444/ https://a.test.b.test/ https://ba.test/ "
            r"https://a.test@b.test/ https://a.test:443@b.test/ https://b.test\@a.test/ "
            r"https://b.test#@a.test/ https://u@b.test@a.test/ https://a.test%2f.b.test/",
        ),
        ("https://bücher.test/", "https://xn--bcher-kva.test/a", "https://bucher.test/a"),
        (
            "https://a.test/my images/",
            "https://a.test/my%20images/a..b/..c.jpg?up=../.. https://a.test/my%20images/100%25",
            " ".join(
                f"https://a.test/my%20images{rest}"
                for rest in [
                    r"2/a",
                    r"%2fa",
                    r"/../a",
                    r"/..",
                    r"/%2e%2E/a",
                    r"/.%2e%2fa",
                    r"/..\a",
                    r"/..%5ca",
                    r"/..;x/a",
                    r"/..%20/a",
                    r"/%252e%252e/a",
                    r"/%2525252525252e./a",
                    r"/a%00",
                    r"/.%09./a",
                ]
            ),
        ),
        ("s3://b/c", "s3://b/c/d s3://b/c/d?#%", "s3://b/cd s3://bc/c/d gs://b/c/d s3://b/c/../d"),
        ("az://b", "az://b/c", "az://b/../c/d az://b?/c az://b@c/d"),
        ("gs://", "gs://b/c", "gs://../c gs://b.test:1/c"),
        (
            ["https://", "http://", "s3://"],
            "http://a.test",
            "ftp://a.test/b file:///a zip://a::https://a.test/b simplecache::s3://b/c data:,a",
        ),
    ],
)
def test_what_an_entry_admits(entry, inside, outside):
    assert [uri for uri in f"{inside} {outside}".split() if admits(entry, uri)] == inside.split()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("example.test", "unclear"),
        ("", "unclear"),
        ("ftp://", "cannot confine"),
        ("https://*.a.test", "wildcard"),
        ("https://a.test/b/..", "plain origin"),
        ("https://user:secret@a.test/?secret", "plain origin"),
    ],
)
async def test_unclear_entries_are_refused(entry, message):
    with pytest.raises(ValueError, match=message) as caught:
        await read_bytes("a", allow=[entry])
    assert "secret" not in str(caught.value)


async def test_bad_arguments(server):
    url = f"{server.url}/secret"
    with pytest.raises(ValueError, match="needs allow="):
        await read_bytes(url, allow_private=False)
    with pytest.raises(TypeError, match="allow_private"):
        await read_bytes(url, allow="http://", allow_private="false")
    with pytest.raises(TypeError, match="deadline"):
        await read_bytes(url, deadline="5")
    with pytest.raises(NotAllowedError, match="characters"):
        await read_bytes(url + "%25" * 100_000, allow=server.url)
    with pytest.raises(NotAllowedError):
        await read_bytes(url, allow=[])
    for headers in ({"X-Key": "secret"}, dict):
        with pytest.raises(ValueError, match="any host that a caller names"):
            await read_bytes(url, allow="http://", allow_private=True, headers=headers)
    assert server.connections == 0


async def test_redirects_stay_inside(server, other):
    allow = [f"{server.url}/public"]
    server.script("public/near", redirect("a"))
    assert await read_bytes(f"{server.url}/public/near", allow=allow) == b"content"
    for location in ("../secret", "/public/%2e%2e/secret", f"{other.url}/public/a"):
        server.fault = lambda request, location=location: redirect(location)
        with pytest.raises(NotAllowedError):
            await read_bytes(f"{server.url}/public/away", allow=allow)
    assert {r.name for r in server.requests} == {"public/near", "public/a", "public/away"}
    assert other.connections == 0
    assert await read_bytes(f"{server.url}/public/away", allow=[*allow, other.url]) == b"content"


@pytest.mark.full
async def test_a_bucket_and_its_redirects(server, other):
    options = {"storage_options": {"endpoint": server.url, "anonymous": True}}
    assert await read_bytes("s3://public/a", allow="s3://public", **options) == b"content"
    server.fault = lambda request: redirect(f"{other.url}/secret")
    with pytest.raises(NotAllowedError):
        await read_bytes("s3://public/a", allow=["s3://public", "http://"], **options)
    assert other.connections == 0


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_a_scheme_admits_no_private_address(server, host):
    url = f"http://{host}:{server.port}/secret"
    with pytest.raises(NotAllowedError, match="no public address"):
        await read_bytes(url, allow="http://")
    with pytest.raises(NotAllowedError, match="no public address"):
        await read_bytes(url, allow=url, allow_private=False)
    assert server.connections == 0


async def test_an_open_connection_or_a_redirect_is_no_way_in(server, other):
    assert await read_bytes(f"{other.url}/secret", allow="http://", allow_private=True) == b"secret"
    server.fault = lambda request: redirect(f"{other.url}/secret")
    for url in (f"{other.url}/secret", f"{server.url}/away"):
        with pytest.raises(NotAllowedError, match="no public address"):
            await read_bytes(url, allow=["http://", server.url])
    assert (len(server.requests), len(other.requests)) == (1, 1)


@pytest.fixture
def answers(monkeypatch):
    """What every name resolves to. Here 127.0.0.1 counts as public, and 127.0.0.2 does not."""
    answers = ["127.0.0.2", "127.0.0.1"]
    monkeypatch.setattr(public_address, "addresses_of", lambda name: answers.copy())
    monkeypatch.setattr(public_address, "is_public", lambda address: address != "127.0.0.2")
    return answers


async def test_only_connections_to_the_checked_address_are_reused(server, answers):
    try:
        socket.create_connection(("::ffff:127.0.0.1", server.port)).close()
    except OSError:
        pytest.skip("needs a second way to write the server's address")
    url, answers[1] = f"{server.url}/public/a", "::ffff:127.0.0.1"
    await read_bytes(url)
    for _ in range(2):
        assert await read_bytes(url, allow="http://") == b"content"
    assert [request.connection for request in server.requests] == [2, 3, 3]


async def test_a_name_that_turns_private_is_refused(server, answers, monkeypatch):
    monkeypatch.setattr(public_address, "_KEPT_SECONDS", -1)
    url = f"http://localhost:{server.port}/public/a"
    assert await read_bytes(url, allow="http://") == b"content"
    answers.remove("127.0.0.1")
    with pytest.raises(NotAllowedError):
        await read_bytes(url, allow="http://")
    assert [request.headers["host"] for request in server.requests] == [f"localhost:{server.port}"]


def tunnel_to(server):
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

    return tunnel


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_is_told_the_checked_address(other, answers, scheme, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    connection = ConnectionOptions(ca_certs=tmp_path / "ca.pem")
    monkeypatch.setenv("ALL_PROXY", other.url)
    answers.append("::ffff:127.0.0.1")
    with Server(FILES, tls=context if scheme == "https" else None) as server:
        faults = iter([reset, tunnel_to(server)])
        other.fault = lambda request: next(faults)
        url = f"{scheme}://localhost:{server.port}/public/a"
        assert await read_bytes(url, allow=scheme, connection=connection) == b"content"
    assert [(request.method, request.target) for request in other.requests] == [
        ("CONNECT", f"127.0.0.1:{server.port}"),
        ("CONNECT", f"[::ffff:127.0.0.1]:{server.port}"),
    ]


async def test_a_proxy_is_not_asked_for_a_private_address(server, other, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", other.url)
    with pytest.raises(NotAllowedError, match="no public address"):
        await read_bytes(f"http://localhost:{server.port}/secret", allow="http://")
    assert (other.connections, server.connections) == (0, 0)


@pytest.fixture
def public(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("public/inner/a", "public2/a", "secret"):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text(name)
    return tmp_path / "public"


async def test_folders(public, server):
    for allow in (public, str(public), ["./public/"], [Path("public")], public.as_uri()):
        for path in ("public/inner/a", public / "inner/../inner/a", f"{public.as_uri()}/inner/a"):
            assert await read_bytes(path, allow=allow) == b"public/inner/a"
    outside = ["secret", "missing", "public2/a", "public/../secret", "public/\0", "", server.url]
    outside += [f"{public.as_uri()}/%2e%2e/secret"]
    for uri in [*outside, (public.parent / "secret").as_uri(), f"local://{public.parent}/secret"]:
        with pytest.raises(NotAllowedError, match="not among"):
            await read_bytes(uri, allow=public)
    with pytest.raises(NotAllowedError):
        await read_bytes("public/inner/a", allow=["http://", "https://"])
    with pytest.raises(FileNotFoundError, match=r"public.missing"):
        await read_bytes("public/missing", allow=public)


@posix_only
async def test_links_and_pipes(public):
    Path("current").symlink_to(public)
    for name, target in {"near": "inner/a", "out": "../secret", "up": "..", "loop": "loop"}.items():
        (public / name).symlink_to(target)
    os.mkfifo(public / "pipe")
    for path in ("current/near", "public/near"):
        assert await read_bytes(path, allow="./current") == b"public/inner/a"
    for name in ("out", "up/secret", "up/missing", "loop", "pipe", "inner"):
        with pytest.raises(NotAllowedError) as caught:
            await read_bytes(public / name, allow=public)
        assert ("secret" in str(caught.value)) == ("secret" in name)


@posix_only
@pytest.mark.parametrize(("swapped", "target"), [("inner", "public2"), ("inner/a", "secret")])
async def test_a_link_that_is_made_after_the_check(public, monkeypatch, swapped, target):
    check = Allowed._real_path

    def check_and_swap(self, path):
        real = check(self, path)
        (public / swapped).rename("moved")
        (public / swapped).symlink_to(public.parent / target)
        return real

    monkeypatch.setattr(Allowed, "_real_path", check_and_swap)
    with pytest.raises((NotAllowedError, NotADirectoryError)):
        await read_bytes(public / "inner/a", allow=public)


@pytest.mark.parametrize("fault", [stall, status(503), status(429, {"Retry-After": 200})])
async def test_one_deadline_for_all_tries(server, fault):
    server.fault = lambda request: fault
    with pytest.raises(ReadTimeoutError, match=r"deadline=0.1 s") as caught:
        await read_bytes(f"{server.url}/a?secret", deadline=0.1, timeout=1000, retries=1000)
    assert "secret" not in str(caught.value)


async def test_a_deadline_changes_nothing_before_it(server):
    server.script("public/a", status(503))
    assert await read_bytes(f"{server.url}/public/a", deadline=1000) == b"content"
    with pytest.raises(NotFoundError):
        await read_bytes(f"{server.url}/missing", deadline=1000)
    server.script("a", stall)
    with pytest.raises(ReadTimeoutError, match="timeout="):
        await read_bytes(f"{server.url}/a", deadline=1000, timeout=0.05, retries=0)


async def test_a_whole_scheme_does_not_open_the_other_folders_of_a_private_server(server):
    allow = ["http://", f"{server.url}/public"]
    assert await read_bytes(f"{server.url}/public/a", allow=allow) == b"content"
    server.fault = lambda request: redirect("/secret") if request.name == "public/b" else None
    for path in "secret", "public/../secret", "public/b":
        with pytest.raises(NotAllowedError):
            await read_bytes(f"{server.url}/{path}", allow=allow)
    assert {request.name for request in server.requests} == {"public/a", "public/b"}
    assert await read_bytes(f"{server.url}/secret", allow=allow, allow_private=True) == b"secret"
