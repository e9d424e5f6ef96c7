"""Batching requests: in one process, as a service over HTTP, and with a loader for each."""

import asyncio
import base64
import contextlib
import functools
import inspect
import io
import itertools
import os
import resource
import signal
import socket
import subprocess
import sys
import time

import numpy as np

from benchmarks.harness import OURS, Meter, Row, photos
from benchmarks.rows.images import TINY, Job, PeerDataset

BATCH = 32
SAMPLE = np.arange(16, dtype=np.float32)
# The peers get each of these waits, in seconds, and count with their best.
PEER_WAITS = (0.0, 0.001, 0.005)
URLS_PER_REQUEST = 8
SMALL_IMAGES = Job(TINY.kind, latency=0.0, rows=1024)


def trivial(batch):
    return batch * 2


async def trivial_async(batch):
    return batch * 2


def five_ms(batch):
    time.sleep(0.005)
    return batch * 2


async def remote(batch):
    await asyncio.sleep(0.02)
    return batch * 2


def on_lists(fn):
    """`fn` for the peers, which pass and expect lists. Unlike ours, their results are views."""

    async def awaited(samples):
        return list(await fn(np.array(samples)))

    return (
        awaited if inspect.iscoroutinefunction(fn) else lambda samples: list(fn(np.array(samples)))
    )


@contextlib.asynccontextmanager
async def our_batcher(fn, wait, concurrency=1):
    from asyncloader.serving import Batcher

    async with Batcher(fn, concurrency=concurrency) as batcher:
        yield batcher.submit


@contextlib.asynccontextmanager
async def batched(fn, wait):
    from batched.aio import AsyncBatchProcessor

    yield AsyncBatchProcessor(on_lists(fn), batch_size=BATCH, timeout_ms=wait * 1000)


@contextlib.asynccontextmanager
async def async_batcher(fn, wait, concurrency=1):
    from async_batcher.batcher import AsyncBatcher

    call = on_lists(fn)

    class Plain(AsyncBatcher):
        process_batch = staticmethod(call)

    class Awaited(AsyncBatcher):
        async def process_batch(self, batch):
            return await call(batch)

    kind = Awaited if inspect.iscoroutinefunction(fn) else Plain
    batcher = kind(max_batch_size=BATCH, max_queue_time=wait, concurrency=concurrency)
    yield batcher.process
    await batcher.stop(force=True)


async def crowd(submit, callers, sample):
    """Callers who each send a new request on getting an answer: the rate, and the delays in ms."""
    meter, delays = Meter(), []

    async def caller():
        while meter.rate is None:
            start = time.perf_counter()
            await submit(sample)
            delays.append(time.perf_counter() - start)
            if len(delays) % BATCH == 0:
                meter.count(BATCH)

    await asyncio.gather(*(caller() for _ in range(callers)))
    p50, p99 = np.percentile(delays[len(delays) // 4 :], [50, 99]) * 1000
    return {"rate": meter.rate, "p50": p50, "p99": p99}


def in_process(open_batcher, fn, callers, figure, **options):
    async def run(wait):
        async with open_batcher(fn, wait, **options) as submit:
            assert (await submit(SAMPLE) == SAMPLE * 2).all()
            return (await crowd(submit, callers, SAMPLE))[figure]

    waits = [None] if open_batcher is our_batcher else PEER_WAITS
    return (max if figure == "rate" else min)(asyncio.run(run(wait)) for wait in waits)


def batchers(*arguments):
    kinds = {OURS: our_batcher, "batched": batched, "async-batcher": async_batcher}
    return {name: functools.partial(in_process, kind, *arguments) for name, kind in kinds.items()}


@contextlib.contextmanager
def service(module, *arguments):
    """The URL of a module's service, in processes of its own."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [sys.executable, "-m", module, str(port), *arguments],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # its spinning would starve the client
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield f"http://127.0.0.1:{port}/predict"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def over_http(*arguments):
    import aiohttp
    from PIL import Image

    upload = io.BytesIO()
    Image.open(photos()[0]).convert("RGB").resize((256, 256)).save(upload, "JPEG")
    body, headers = upload.getvalue(), {}
    if arguments[0] == "litserve":  # it takes JSON or a form, and JSON is the quicker
        body = b'{"image": "%s"}' % base64.b64encode(body)
        headers = {"Content-Type": "application/json"}

    async def run(url):
        async def post(body):
            async with web.post(url, data=body, headers=headers) as reply:
                assert "label" in await reply.json()

        async with aiohttp.ClientSession(raise_for_status=True) as web, asyncio.timeout(120):
            while True:
                with contextlib.suppress(aiohttp.ClientConnectionError):
                    await post(body)
                    break
                await asyncio.sleep(0.1)
            return (await crowd(post, 64, body))["rate"]

    with service("benchmarks.services", *arguments) as url:
        return asyncio.run(run(url))


def litserve():
    return max(over_http("litserve", workers) for workers in "12")


def soak_growth():
    """Megabytes by which the peak grows after the first tenth. Every outcome is checked."""
    from tests.support.serving import soak

    peaks = []

    def note(done):
        if done % 100_000 == 0:
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    asyncio.run(soak(1_000_000, on_progress=note))
    return (peaks[-1] - peaks[0]) / (1e6 if sys.platform == "darwin" else 1e3)


def pixels_of(data):
    from PIL import Image

    return np.array(Image.open(io.BytesIO(data)).convert("RGB"))


@contextlib.asynccontextmanager
async def loader_of_a_subset(urls):
    from asyncloader import CsvImageDataset, DataLoader, Subset

    dataset = CsvImageDataset(SMALL_IMAGES.index, SMALL_IMAGES.base())

    async def handle(rows):
        [(images, _)] = [batch async for batch in DataLoader(Subset(dataset, rows), len(rows))]
        return images

    yield handle


@contextlib.asynccontextmanager
async def loader_of_a_stream(urls):
    from asyncloader import DataLoader, IterableDataset, read_bytes

    async def handle(rows):
        stream = IterableDataset.from_iterable([urls[row] for row in rows]).map(read_bytes)
        [bodies] = [batch async for batch in DataLoader(stream, len(rows))]
        return bodies

    yield handle


@contextlib.asynccontextmanager
async def torch_loader(urls):
    """It blocks the loop, which spares it a trip to a thread."""
    from torch.utils.data import DataLoader, Subset

    dataset = PeerDataset(SMALL_IMAGES, pixels_of)

    async def handle(rows):
        [(images, _)] = DataLoader(Subset(dataset, rows), len(rows))
        return images

    yield handle


@contextlib.asynccontextmanager
async def gathered(urls, decode):
    """No loader at all: one shared session, and decoding on the loop."""
    import aiohttp

    async def read(url):
        async with web.get(url) as reply:
            return await reply.read()

    async def handle(rows):
        bodies = await asyncio.gather(*(read(urls[row]) for row in rows))
        return np.stack(list(map(pixels_of, bodies))) if decode else bodies

    async with aiohttp.ClientSession(raise_for_status=True) as web:
        yield handle


def per_request(open_handler, *arguments):
    """The median milliseconds that a request for a few URLs takes."""
    urls = [url for url, _ in PeerDataset(SMALL_IMAGES, None).rows]
    starts = itertools.cycle(range(0, len(urls), URLS_PER_REQUEST))

    async def run():
        async def request(_):
            start = next(starts)
            assert len(await handle(range(start, start + URLS_PER_REQUEST))) == URLS_PER_REQUEST

        async with open_handler(urls, *arguments) as handle:
            return (await crowd(request, 1, None))["p50"]

    return asyncio.run(run())


ROWS = [
    Row(
        "loader-per-request",
        "A loader made for each request, over 8 small images of a CsvImageDataset on loopback",
        {
            OURS: functools.partial(per_request, loader_of_a_subset),
            "torch": functools.partial(per_request, torch_loader),
            "aiohttp and Pillow": functools.partial(per_request, gathered, True),
        },
        unit="ms",
        lower_is_better=True,
        prepare=SMALL_IMAGES.prepare,
    ),
    Row(
        "loader-per-request-stream",
        "The same 8 URLs, not decoded, through from_iterable(urls).map(read_bytes)",
        {
            OURS: functools.partial(per_request, loader_of_a_stream),
            "aiohttp": functools.partial(per_request, gathered, False),
        },
        unit="ms",
        lower_is_better=True,
        prepare=SMALL_IMAGES.prepare,
    ),
    Row(
        "batcher-trivial",
        "256 callers of a function that doubles an array",
        batchers(trivial, 256, "rate"),
        unit="requests/s",
    ),
    Row(
        "batcher-trivial-async",
        "The same with an async function",
        batchers(trivial_async, 256, "rate"),
        unit="requests/s",
    ),
    *(
        Row(
            f"batcher-{figure}-{callers}",
            f"The {figure} delay of a 5 ms function, with {callers} calling at once",
            batchers(five_ms, callers, figure),
            unit="ms",
            lower_is_better=True,
        )
        for callers in (1, 16, 256)
        for figure in ("p50", "p99")
    ),
    Row(
        "batcher-concurrency",
        "256 callers of a remote function that takes 20 ms, with four calls in flight",
        {
            name: functools.partial(in_process, kind, remote, 256, "rate", concurrency=4)
            for name, kind in {OURS: our_batcher, "async-batcher": async_batcher}.items()
        }
        | {"one call in flight": functools.partial(in_process, our_batcher, remote, 256, "rate")},
        unit="requests/s",
    ),
    Row(
        "service",
        "64 clients uploading 256-pixel JPEGs to the example service's model",
        {
            OURS: functools.partial(over_http, "example"),
            "no batching": functools.partial(over_http, "unbatched"),
            "LitServe": litserve,
        },
        unit="requests/s",
    ),
    Row(
        "batcher-soak",
        "Memory growth over a million requests, with cancellations and bad inputs",
        {OURS: soak_growth},
        unit="MB",
        lower_is_better=True,
    ),
]
