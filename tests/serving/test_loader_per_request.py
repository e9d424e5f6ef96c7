"""A service that makes a loader for each request."""

import asyncio
import threading

import numpy as np
import pytest

from asyncloader import CsvImageDataset, DataLoader, IterableDataset, Subset, read_bytes
from asyncloader.runtime.threads import blocking_pool, cpu_pool
from tests.support.images import encoded
from tests.support.server import hold

FILES = {f"{n}.png": encoded(np.full((4, 4, 3), n, np.uint8), "PNG") for n in range(256)}
NAMES = list(FILES)
PER_REQUEST = 8


@pytest.fixture(params=["subset", "stream"])
def handle(request, server, tmp_path):
    """Answers the request with some number, and checks that it got its own files."""
    index = tmp_path / "index.csv"
    index.write_text("path,label\n" + "".join(f"{name},0\n" for name in NAMES))
    dataset = CsvImageDataset(index, server.url)

    async def handle(number):
        rows = [(number + step) % len(NAMES) for step in range(PER_REQUEST)]
        if request.param == "subset":
            loader = DataLoader(Subset(dataset, rows), PER_REQUEST)
            assert [images[:, 0, 0, 0].tolist() async for images, _ in loader] == [rows]
        else:
            urls = [f"{server.url}/{NAMES[row]}" for row in rows]
            loader = DataLoader(IterableDataset.from_iterable(urls).map(read_bytes), PER_REQUEST)
            assert [bodies async for bodies in loader] == [[FILES[NAMES[row]] for row in rows]]

    return handle


async def test_one_loader_after_another_reuses_the_connections(handle, server):
    for number in range(40):
        await handle(number)
    assert len(server.requests) >= 40 * PER_REQUEST
    assert server.connections <= 3 * PER_REQUEST  # a hedged read opens one more


@pytest.mark.parametrize("handle", ["subset", "stream"], indirect=True)
async def test_200_loaders_at_once_share_a_bounded_set_of_threads(handle, server, monkeypatch):
    await handle(0)
    started, start = [], threading.Thread.start

    def counted_start(thread):
        started.append(thread.name)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", counted_start)
    gate = threading.Event()
    server.fault = lambda request: hold(gate)
    requests = asyncio.gather(*map(handle, range(200)))
    await asyncio.sleep(0)  # every loader has begun, and none can finish
    gate.set()
    await requests
    assert len(started) <= cpu_pool.limit + blocking_pool.limit, set(started)
