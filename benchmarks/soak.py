"""Epochs, early exits and network faults for a long time: python -m benchmarks.soak [MINUTES].

Prints memory, threads and descriptors once a minute, and checks every batch against a clean run.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from asyncloader import CsvImageDataset, DataLoader, IterableDataset, read_bytes
from asyncloader import transforms as T
from tests.support import sample_folder
from tests.support import server as http

FAULTS = [
    http.status(503),
    http.status(429),
    http.reset,
    http.short_body(),
    http.stall,
    http.drip(),
]


def serve_with_faults(folder, pipe):
    with http.Server(folder, latency=0.01) as server:
        pipe.send(server.url)
        while True:
            time.sleep(0.5)
            for request in list(server.requests):
                if random.random() < 0.05:
                    server.script(request.name, random.choice(FAULTS))
            server.requests.clear()


async def one_round(folder, origin):
    transform = T.Compose([T.RandomResizedCrop(128), T.ToTensor()])
    options = {"batch_size": 8, "shuffle": True, "seed": random.getrandbits(32)}
    local = CsvImageDataset(folder / "train.csv", folder / "images", transform)
    remote = CsvImageDataset(folder / "train.csv", f"{origin}/images", transform, timeout=2)
    expected = [images async for images, _ in DataLoader(local, **options)]
    loader = DataLoader(remote, **options, runner=random.choice([None, "loop"]))
    stop_at = random.choice([0, 1, None, None])
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(random.choice([0.005, None, None])):
            async for step, (images, _) in loader.enumerate():
                assert np.array_equal(images, expected[step])
                if step == stop_at:
                    break
    urls = [f"{origin}/images/{number}.jpg" for number in range(24)]
    async for _ in DataLoader(IterableDataset.from_iterable(urls).map(read_bytes).filter(len), 4):
        break


async def soak(folder, origin, minutes):
    me, started, reported = psutil.Process(), time.monotonic(), 0
    for rounds in itertools.count(1):
        await one_round(folder, origin)
        if (elapsed := int((time.monotonic() - started) / 60)) > reported:
            reported = elapsed
            print(
                f"minute {elapsed}: {rounds} rounds, {me.memory_info().rss / 1e6:.0f} MB, "
                f"{me.num_threads()} threads, {me.num_fds()} descriptors",
                flush=True,
            )
            if elapsed >= minutes:
                return


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sample_folder.fill(Path(name))
        ours, theirs = multiprocessing.Pipe()
        spawn = multiprocessing.get_context("spawn")
        spawn.Process(target=serve_with_faults, args=(Path(name), theirs), daemon=True).start()
        asyncio.run(soak(Path(name), ours.recv(), int(sys.argv[1]) if sys.argv[1:] else 30))
