import asyncio
import contextlib
import socket
import threading

import aiohttp
import numpy as np
import pytest
import uvicorn

from examples import service
from tests.storage.conftest import forget_servers  # noqa: F401
from tests.support.images import encoded, picture
from tests.support.server import Server, redirect
from tests.test_docs import ROOT, samples


def photo(colour):
    tint = np.array(service.COLOURS[colour]) * 255
    return encoded((0.8 * tint + 0.2 * picture(90, 120)).astype(np.uint8))


@contextlib.asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="on"))
        running = asyncio.create_task(server.serve([listener]))
        try:
            async with aiohttp.ClientSession(
                f"http://127.0.0.1:{listener.getsockname()[1]}"
            ) as web:
                yield web
        finally:
            server.should_exit = True
            await running


async def post(web, body):
    async with web.post("/predict", data=body) as reply:
        return reply.status, await reply.json()


async def test_concurrent_uploads_get_their_own_answers_and_bad_ones_hurt_no_one():
    async def oversized():
        for _ in range(9):
            yield bytes(1 << 20)

    colours = list(service.COLOURS) * 5
    bad = [b"", b"not an image", photo("red")[:700], oversized()]
    async with serving(service.app) as web:
        replies = await asyncio.gather(*(post(web, body) for body in [*bad, *map(photo, colours)]))
        async with web.get("/stats") as stats:
            assert (await stats.text()).split()[:2] == ["answered", "30"]
    assert [status for status, _ in replies] == [400, 400, 400, 413] + [200] * 30
    assert [answer["label"] for _, answer in replies[len(bad) :]] == colours


@pytest.mark.parametrize("max_pending", [1, 3])
async def test_overload_is_a_503_and_accepted_requests_are_answered(max_pending):
    gate = threading.Event()

    def slow_model(images):
        assert gate.wait(10)
        return [{"label": "any"}] * len(images)

    async with serving(service.create_app(lambda: slow_model, max_pending)) as web:
        replies = asyncio.as_completed([post(web, photo("red")) for _ in range(max_pending + 1)])
        refused, _ = await next(replies)
        gate.set()
        assert refused == 503
        assert [(await reply)[0] for reply in replies] == [200] * max_pending


async def test_an_upload_that_breaks_off_logs_no_error(caplog):
    async def interrupted():
        yield photo("red")[:100]
        await post(web, photo("red"))  # by now the service is waiting for the rest
        raise ConnectionAbortedError

    async with serving(service.app) as web:
        with pytest.raises(aiohttp.ClientError):
            await post(web, interrupted())
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_the_service_that_opens_the_guide_answers():
    namespace = {}
    exec(samples(ROOT / "docs/serving.md")[0], namespace)
    async with serving(namespace["app"]) as web, web.post("/predict", json=[1, 2, 3]) as reply:
        assert await reply.json() == {"total": 6}


async def ask_for(web, url):
    async with web.post("/predict", params={"url": url}) as reply:
        return reply.status, (await reply.json()).get("label")


async def test_urls_are_read_only_where_the_service_allows(tmp_path):
    (tmp_path / "own.jpg").write_bytes(photo("red"))
    files = {"public/a.jpg": photo("blue"), "public/big": bytes(9 << 20), "own.jpg": photo("red")}
    with Server(files) as server:
        server.script("public/moved", redirect(f"{server.url}/own.jpg"))
        expected = {
            f"{server.url}/public/a.jpg": (200, "blue"),
            f"{server.url}/public/big": (413, None),
            f"{server.url}/public/missing": (502, None),
            f"{server.url}/public/moved": (403, None),
            f"{server.url}/own.jpg": (403, None),
            str(tmp_path / "own.jpg"): (403, None),
            "": (403, None),
        }
        async with serving(service.create_app(allow=[f"{server.url}/public"])) as web:
            assert {url: await ask_for(web, url) for url in expected} == expected
        assert not server.requests_for("own.jpg")


async def test_by_default_it_reads_neither_a_private_address_nor_a_file(tmp_path):
    (tmp_path / "own.jpg").write_bytes(photo("red"))
    with Server(tmp_path) as server:
        secure = server.url.replace("http:", "https:")
        urls = f"{server.url}/own.jpg", f"{secure}/own.jpg", (tmp_path / "own.jpg").as_uri()
        async with serving(service.app) as web:
            assert [await ask_for(web, url) for url in urls] == [(403, None)] * 3
        assert server.connections == 0
