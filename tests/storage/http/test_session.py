"""Retries, limits and redirects."""

import asyncio
import email.utils
import gzip
import math
import pickle
import random
import socket
import time
from types import SimpleNamespace

import pytest

from asyncloader.runtime.sample import BatchContext, SampleContext, current_sample
from asyncloader.storage import (
    AccessDeniedError,
    NotFoundError,
    Reader,
    ReadError,
    ReadTimeoutError,
    RedirectError,
    TooLargeError,
    read_bytes,
)
from asyncloader.storage.http import failures, retries
from tests.support import server as faults
from tests.support.server import Server, drip, redirect, reset, short_body, stall, status

pytestmark = pytest.mark.usefixtures("quick_retries")

DATA = random.Random(0).randbytes(50_000)
FILES = {"a": DATA, "empty": b""}


@pytest.mark.parametrize("how", [faults.serve, faults.chunked, faults.gzipped()])
async def test_reads(server, how):
    server.script("a", how)
    assert await read_bytes(f"{server.url}/a") == DATA
    assert await read_bytes(f"{server.url}/empty") == b""
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "fault",
    [
        *(status(code, body=b"sorry") for code in (408, 429, 500, 502, 503, 504)),
        *(reset, faults.Exchange.hang_up, short_body(), short_body(0), faults.gzipped(cut=100)),
    ],
)
async def test_passing_faults_are_retried_and_counted(server, fault):
    server.script("a", fault)
    current_sample.set(SampleContext(scope := BatchContext(0, [0])))
    assert await Reader().read(f"{server.url}/a") == DATA
    assert (scope.counters.retries, scope.counters.bytes_read, len(server.requests)) == (
        1,
        len(DATA),
        2,
    )


@pytest.mark.parametrize("fault", [stall, drip(0.01), short_body(then=stall)])
async def test_a_read_that_runs_out_of_time_is_retried(server, monkeypatch, fault):
    monkeypatch.setattr(failures, "RETRIES_FOR_UNKNOWN_HOSTS", math.inf)
    reader = Reader(timeout=0.25, retries=math.inf)
    server.script("a", fault)
    assert await reader.read(f"{server.url}/a") == DATA
    assert len(server.requests_for("a")) >= 2


@pytest.mark.parametrize(
    "head", [b"200 OK\r\n", b"200 OK\r\nServ", b"200 OK\r\nContent-Length: 9\r\n", b"302 Found\r\n"]
)
async def test_a_reply_cut_off_among_its_headers_is_not_an_empty_file(server, head):
    reader, url, cut = Reader(), f"{server.url}/a", faults.cut_head(b"HTTP/1.1 " + head)
    for _ in range(2):  # headers are kept for a host's first read only
        server.script("a", cut, cut)
        assert await reader.read(url) == DATA
    server.script("a", cut, short_body(), cut)
    assert b"".join([chunk async for chunk in reader.stream(url)]) == DATA


@pytest.mark.parametrize(("how", "requests"), [(faults.serve, 2), (faults.chunked, 3)])
async def test_empty_files_need_no_retry(server, how, requests):
    server.fault = lambda request: how
    reader = Reader(retries=0)
    assert [await reader.read(f"{server.url}/empty") for _ in range(2)] == [b"", b""]
    assert len(server.requests) == requests


@pytest.mark.parametrize("body", [gzip.compress(DATA)[:9000], gzip.compress(b"a") * 2], ids="ab")
async def test_a_compressed_body_is_whole_or_an_error(server, body):
    server.fault = lambda request: status(200, {"Content-Encoding": "gzip"}, body)
    with pytest.raises(ReadError, match="one whole compressed stream"):
        await read_bytes(f"{server.url}/a")


@pytest.mark.parametrize("limit", [1e9, math.inf])
async def test_limits_may_be_floats(server, limit):
    assert (
        await read_bytes(f"{server.url}/a", timeout=limit, retries=limit, max_bytes=limit) == DATA
    )


@pytest.mark.parametrize(
    ("code", "kinds"),
    [
        (404, (NotFoundError, FileNotFoundError)),
        (410, (NotFoundError,)),
        (401, (AccessDeniedError, PermissionError)),
        (403, (AccessDeniedError,)),
        *((code, (ReadError, OSError)) for code in (206, 302, 304, 400, 418)),
    ],
)
async def test_other_statuses_are_raised_at_once_without_secrets(server, code, kinds):
    server.script("a", status(code))
    url = server.url.replace("//", "//user:secret@")
    with pytest.raises(ReadError, match=f"{server.url}/a.*HTTP {code}") as caught:
        await read_bytes(f"{url}/a?sig=secret", headers={"X-Key": "secret"})
    error = pickle.loads(pickle.dumps(caught.value))
    assert all(isinstance(error, kind) for kind in kinds)
    assert (error.status, str(error), len(server.requests)) == (code, str(caught.value), 1)
    assert b"secret" not in pickle.dumps(error)


async def test_an_encoding_that_is_none_is_ignored_but_a_broken_one_is_not(server):
    server.fault = lambda request: status(200, {"Content-Encoding": request.name}, DATA)
    reader = Reader(retries=0)
    assert await reader.read(f"{server.url}/UTF-8") == DATA
    assert b"".join([chunk async for chunk in reader.stream(f"{server.url}/aws-chunked")]) == DATA
    with pytest.raises(ReadError, match="Encoding"):
        await reader.read(f"{server.url}/gzip")


async def test_retries_are_bounded(server):
    server.fault = lambda request: status(503)
    with pytest.raises(ReadError, match=r"HTTP 503 Service Unavailable \(tried 4 times\)"):
        await read_bytes(f"{server.url}/a", retries=3)
    assert len(server.requests) == 4


async def test_a_host_that_never_answered_is_given_up_early(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ReadError, match=r"connect.*tried 3 times"):
            await read_bytes(f"http://127.0.0.1:{closed.getsockname()[1]}/a")


async def test_a_host_that_has_answered_gets_every_retry(server):
    reader = Reader(retries=5)
    with Server({"a": DATA}) as leaving:
        await reader.read(f"{leaving.url}/a")
    with pytest.raises(ReadError, match="tried 6 times"):
        await reader.read(f"{leaving.url}/a")


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_honoured(server, monkeypatch, as_date):
    async def sleep(seconds):
        due.append(time.time() + seconds)

    due, asked_for = [], int(time.time()) + 200
    monkeypatch.setattr(failures, "asyncio", SimpleNamespace(sleep=sleep))
    header = email.utils.formatdate(asked_for, usegmt=True) if as_date else "200"
    server.script("a", status(429, {"Retry-After": header}))
    assert await read_bytes(f"{server.url}/a") == DATA
    assert asked_for <= due[0] <= time.time() + 201


async def test_the_users_own_range_is_answered_with_that_part(server):
    assert await read_bytes(f"{server.url}/a", headers={"range": "bytes=5-14"}) == DATA[5:15]


async def test_an_absurd_retry_after_is_raised(server):
    server.script("a", status(503, {"Retry-After": 3600}))
    with pytest.raises(ReadError, match="asks for a wait of 3600 s"):
        await read_bytes(f"{server.url}/a")


def test_pauses_grow_with_jitter_up_to_a_bound():
    reply = retries.Transfer(1, keep_headers=False)
    first, late = ({retries.pause_before_retry(reply, n) for _ in range(20)} for n in (1, 5000))
    assert len(first) == len(late) == 20
    assert max(first) <= 0.05 < 2.5 <= min(late) <= max(late) <= 5


@pytest.mark.parametrize("fault", [stall, drip(0.01)])
async def test_the_deadline_covers_the_whole_request(server, fault):
    server.script("a", fault)
    with pytest.raises(ReadTimeoutError, match=r"timeout=0\.1 s") as caught:
        await read_bytes(f"{server.url}/a", timeout=0.1, retries=0)
    assert isinstance(caught.value, TimeoutError)


@pytest.mark.parametrize("how", [faults.serve, faults.chunked, faults.gzipped(), faults.endless])
async def test_the_size_cap(server, how):
    server.files["zeros"] = bytes(5 << 20)
    server.script("zeros", how)
    with pytest.raises(TooLargeError, match="max_bytes=100_000"):
        await read_bytes(f"{server.url}/zeros", max_bytes=100_000)
    assert len(server.requests) == 1
    assert await read_bytes(f"{server.url}/a", max_bytes=len(DATA)) == DATA


async def test_redirects_are_followed_afresh_on_each_try(server):
    server.script("old", redirect("/gone?sig=%2f%7E", 301), redirect("a", 307))
    server.script("gone", status(500))
    assert await read_bytes(f"{server.url}/old") == DATA
    assert [r.target for r in server.requests] == ["/old", "/gone?sig=%2f%7E", "/old", "/a"]


async def test_a_redirect_from_a_server_that_had_made_none(server):
    reader = Reader()
    await reader.read(f"{server.url}/empty")
    server.fault = lambda request: redirect("/a?s=%2f") if request.name == "old" else None
    assert [await reader.read(f"{server.url}/old") for _ in range(2)] == [DATA] * 2
    assert [r.name for r in server.requests] == ["empty", "old", "old", "a", "old", "a"]
    assert {request.target for request in server.requests_for("a")} == {"/a?s=%2f"}


@pytest.mark.parametrize(
    ("location", "message"),
    [("/a", "more than 10 redirects"), ("file:///dev/null", "not HTTP"), ("s3://b/k", "not HTTP")],
)
async def test_bad_redirects(server, location, message):
    server.fault = lambda request: redirect(location)
    with pytest.raises(RedirectError, match=message):
        await read_bytes(f"{server.url}/a")


async def test_read_if_changed(server):
    reader, url = Reader(), f"{server.url}/a"
    data, validator = await reader.read_if_changed(url, None)
    assert data == DATA
    assert await reader.read_if_changed(url, validator) == (None, validator)
    assert await reader.read(url) == DATA
    server.files["a"] = b"new"
    data, newer = await reader.read_if_changed(url, validator)
    assert data == b"new"
    assert newer not in (None, validator)
    server.etags = False
    assert await reader.read_if_changed(url, newer) == (b"new", None)


async def test_a_date_validates_unless_it_is_this_very_second(server):
    old, now = "Mon, 01 Jan 2024 00:00:00 GMT", "Tue, 02 Jan 2024 00:00:00 GMT"
    replies = [status(200, {"Last-Modified": date, "Date": now}, b"x") for date in (now, old)]
    server.script("a", *replies, status(304))
    reader, url = Reader(), f"{server.url}/a"
    assert await reader.read_if_changed(url, None) == (b"x", None)
    _, validator = await reader.read_if_changed(url, None)
    assert await reader.read_if_changed(url, validator) == (None, validator)
    assert server.requests[-1].headers["if-modified-since"] == old


async def test_a_fifth_of_requests_failing_in_mixed_ways_changes_nothing(server):
    rng = random.Random(0)
    server.files = {str(i): rng.randbytes(rng.randrange(500, 40_000)) for i in range(500)}
    mixed = [status(503), status(429), reset, short_body(), stall, drip()]
    server.fault = lambda request: rng.choice(mixed) if rng.random() < 0.2 else None
    reader = Reader(timeout=1, retries=30)
    bodies = await asyncio.gather(*(reader.read(f"{server.url}/{name}") for name in server.files))
    assert bodies == list(server.files.values())
    assert len(server.requests) > 580
