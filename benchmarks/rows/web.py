"""A list of links to 100 hosts, as the open web is: some links are dead, and some hosts are bad."""

import asyncio
import contextlib
import logging
import os
import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.harness import OURS, Meter, Row, async_rate, url
from benchmarks.rows.images import CPUS, PHOTOS, our_transform, peer_decoder
from benchmarks.rows.remote import with_usual_descriptor_limit

HOSTS, LINKS, LATENCY, DEAD_SHARE = 100, 50_000, 0.03, 0.2
HANGING = (0, 1)
LIMITS = {2: 0, 3: 25}  # requests a second; the first refuses every one


def links_to(ports, is_healthy):
    rng, files = random.Random(0), PHOTOS.files()
    for _ in range(LINKS):
        host, path, is_dead = rng.randrange(HOSTS), rng.choice(files), rng.random() < DEAD_SHARE
        link = url(path, LATENCY)
        if not is_healthy:
            latency = 3600 if host in HANGING else LATENCY
            link = url(path.with_name("gone.jpg") if is_dead else path, latency)
            link += f"?limit={LIMITS[host]}" if host in LIMITS else ""
        yield link.replace(os.environ["BENCHMARK_ORIGIN"], f"http://127.0.0.1:{ports[host]}")


def on_the_web(contender, is_healthy=False):
    with contextlib.ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(HOSTS)
        ]
        ports = [listener.getsockname()[1] for listener in listeners]
        descriptors = [listener.fileno() for listener in listeners]
        command = [sys.executable, "-m", "benchmarks.server", ",".join(map(str, descriptors))]
        server = subprocess.Popen([*command, os.environ["BENCHMARK_DATA"]], pass_fds=descriptors)
    try:
        with_usual_descriptor_limit()
        return contender(list(links_to(ports, is_healthy)))
    finally:
        server.kill()


def ours(links):
    from asyncloader import CsvImageDataset, DataLoader

    logging.getLogger("asyncloader").addHandler(logging.NullHandler())
    dataset = CsvImageDataset({"path": links, "label": [0] * LINKS}, transform=our_transform())
    return async_rate(DataLoader(dataset, PHOTOS.batch, shuffle=True, on_error="skip"))


def by_hand(links, in_flight=256):
    """It keeps no order, retries nothing, and gives a request the 3 s that ours gives a host."""
    import aiohttp
    import torch
    import uvloop

    decode, remaining = peer_decoder(PHOTOS), iter(links)

    async def fetch(session, pool, images):
        for link in remaining:
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with session.get(link, raise_for_status=True) as reply:
                    data = await reply.read()
                images.put_nowait(
                    await asyncio.get_running_loop().run_in_executor(pool, decode, data)
                )

    async def measure():
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=3, sock_read=3),
        )
        pool, images, meter = ThreadPoolExecutor(CPUS), asyncio.Queue(), Meter()
        tasks = [asyncio.create_task(fetch(session, pool, images)) for _ in range(in_flight)]
        while not meter.count(len(torch.stack([await images.get() for _ in range(PHOTOS.batch)]))):
            pass
        assert all(task.cancel() for task in tasks), "a task failed"
        return meter.rate

    return uvloop.run(measure())


WHAT = f"Photos from {HOSTS} hosts: 20% dead links, 2 hosts that hang and 2 that throttle"
ROWS = [
    Row(
        "web-photos",
        WHAT,
        {OURS: partial(on_the_web, ours), "aiohttp and threads": partial(on_the_web, by_hand)},
    ),
    Row(
        "web-photos-cost",
        "`web-photos`, beside a list in which every link works",
        {
            OURS: partial(on_the_web, ours),
            "a healthy list": partial(on_the_web, ours, is_healthy=True),
        },
    ),
]
