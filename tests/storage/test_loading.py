"""Storage under a real loader."""

import io
import random
import threading
from functools import partial

import numpy as np
import pytest
from PIL import Image

from asyncloader import CsvImageDataset, DataLoader, IterableDataset, read_bytes
from asyncloader import transforms as T
from asyncloader.storage.http import hedging
from tests.support import buckets
from tests.support.server import Server, drip, hold, reset, serve, short_body, stall, status


@pytest.fixture(scope="module")
def files():
    rng, files = np.random.default_rng(0), {}
    for number in range(300):
        Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8)).save(
            data := io.BytesIO(), "JPEG"
        )
        files[f"photos/{number % 3}/{number}.jpg"] = data.getvalue()
    rows = "".join(f"{name},{name.split('/')[1]}\n" for name in files)
    return files | {"index.csv": f"path,label\n{rows}".encode()}


async def epoch(dataset):
    loader = DataLoader(dataset, 32, shuffle=True, seed=0)
    return [(images.tobytes(), labels.tolist()) async for images, labels in loader]


async def test_a_failing_server_gives_the_same_batches_and_reruns_no_transform(files):
    def noted(image):
        calls.append(None)
        return image

    rng, calls = random.Random(0), []
    mixed = [status(503), status(429), reset, short_body(), stall, drip()]
    transform = T.Compose([T.RandomResizedCrop(16), noted])
    with Server(files) as server:
        index = f"{server.url}/index.csv"
        expected = await epoch(await CsvImageDataset.open(index, None, transform))
        server.fault = lambda request: rng.choice(mixed) if rng.random() < 0.2 else None
        server.script("index.csv", status(503), short_body())
        dataset = await CsvImageDataset.open(index, None, transform, timeout=1, retries=30)
        assert await epoch(dataset) == expected
    assert len(calls) == 600
    assert len(server.requests) > 640


async def test_a_stream_of_urls_is_read_while_the_callers_loop_is_blocked():
    third_asked = threading.Event()

    async def noticing(exchange):
        third_asked.set()
        await serve(exchange)

    with Server({name: name.encode() for name in "abc"}) as server:
        server.script("b", hold(first_taken := threading.Event()))
        server.script("c", noticing)
        urls = IterableDataset.from_iterable([f"{server.url}/{name}" for name in "abc"])
        batches = aiter(DataLoader(urls.map(partial(read_bytes, retries=0)), concurrency=1))
        assert await anext(batches) == [b"a"]
        first_taken.set()
        assert third_asked.wait(60)
        assert [batch async for batch in batches] == [[b"b"], [b"c"]]


async def test_a_loader_for_each_request_reuses_connections(files, monkeypatch):
    monkeypatch.setattr(hedging, "_HEDGES_PER_READ", 0)
    with Server(files | {"few.csv": b"path,label\n" + b"photos/0/0.jpg,0\n" * 8}) as server:
        for _ in range(10):
            assert len(await epoch(await CsvImageDataset.open(f"{server.url}/few.csv"))) == 1
    assert server.connections <= 8


@pytest.mark.full
@pytest.mark.parametrize("start", [buckets.seaweedfs, buckets.azurite, buckets.gcs_emulator])
async def test_buckets_give_the_same_batches_as_a_folder(files, start, tmp_path):
    from asyncloader import ImageFolder

    for name, data in files.items():
        (tmp_path / "local" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "local" / name).write_bytes(data)
    with start(tmp_path) as store:
        store.put(files)
        for kind, name in (CsvImageDataset, "index.csv"), (ImageFolder, "photos"):
            remote = kind(f"{store.uri}/{name}", storage_options=store.options)
            assert await epoch(remote) == await epoch(kind(tmp_path / "local" / name))
