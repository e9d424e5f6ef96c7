"""Loaders side by side, early exits and network faults: python -m benchmarks.soak [MINUTES].

Prints memory, threads and descriptors once a minute, and checks every batch against a clean run.
"""

import asyncio
import contextlib
import json
import logging
import multiprocessing
import random
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from asyncloader import (
    Batcher,
    CsvImageDataset,
    DataLoader,
    IterableDataset,
    TableDataset,
    decode_image,
    read_bytes,
)
from asyncloader import fields as F
from asyncloader import transforms as T
from asyncloader.collate.nesting import leaves
from tests.support import docs_tables, sample_folder, thumbnails
from tests.support import server as http

FAULTS = [
    http.status(503),
    http.status(429),
    http.reset,
    http.short_body(),
    http.stall,
    http.drip(),
]
TIMEOUT = 3
THUMBNAILS = thumbnails.jpegs(3000)
TRANSFORM = T.Compose([T.RandomResizedCrop(128), T.RandomHorizontalFlip(), T.ToTensor()])


def serve_with_faults(folder, pipe):
    with http.Server(folder, latency=0.01) as server:
        server.fault = lambda request: random.choice(FAULTS) if random.random() < 0.02 else None
        pipe.send(server.url)
        while True:
            time.sleep(0.5)
            server.requests.clear()


def write_inputs(folder):
    sample_folder.fill(folder)
    docs_tables.prepare(folder, None)
    (folder / "thumbnails").mkdir()
    for number, file in enumerate(THUMBNAILS):
        (folder / f"thumbnails/{number}.jpg").write_bytes(file)
    with zipfile.ZipFile(folder / "images.zip", "w") as archive:
        for path in (folder / "images").iterdir():
            archive.write(path, path.name)


async def compare(clean, tested, **options):
    """Load `tested` through early exits and cancellations, each followed by a resume."""
    settings = {"batch_size": 4, "seed": random.getrandbits(32)}
    settings["shuffle"] = not isinstance(clean, IterableDataset)
    expected = [batch async for batch in DataLoader(clean, **settings)]
    state = None
    while expected:
        async with DataLoader(tested, **settings, **options) as loader:
            if state:
                loader.load_state_dict(json.loads(state))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(random.choice([0.005, 0.05, None, None])):
                    async for batch in loader:
                        pairs = zip(leaves(batch), leaves(expected.pop(0)), strict=True)
                        assert all(np.array_equal(*pair) for pair in pairs)
                        if random.random() < 0.2:
                            break
            state = json.dumps(loader.state_dict())


async def photos(folder, origin):
    root = random.choice([f"{origin}/images", f"{origin}/images.zip", folder / "images.zip"])
    clean = CsvImageDataset(folder / "train.csv", folder / "images", TRANSFORM)
    tested = await CsvImageDataset.open(folder / "train.csv", root, TRANSFORM, timeout=TIMEOUT)
    await compare(clean, tested, runner=random.choice([None, "loop"]))


async def small_photos(folder, origin):
    """So many that they are decoded together, with a missing one among them."""
    table = {"id": list(range(len(THUMBNAILS) + 1))}
    fields = F.Image("thumbnails/{id}.jpg"), F.Column("id")
    dataset = TableDataset(table, fields, root=random.choice([folder, origin]), timeout=TIMEOUT)
    seen = []
    async for images, ids in DataLoader(dataset, 100, shuffle=True, on_error="skip"):
        for image, id in zip(images, ids, strict=True):
            assert np.array_equal(image, decode_image(THUMBNAILS[id]))
        seen.extend(ids)
        if random.random() < 0.02:
            return
    assert sorted(seen) == list(range(len(THUMBNAILS)))
    await asyncio.sleep(2)


def scenes(folder, **options):
    fields = {
        "image": F.Image("images/{id}.jpg"),
        "mask": F.Mask("masks/{id}.png"),
        "weather": F.Tags("tags"),
        "id": F.Column("id"),
    }
    return TableDataset(folder / "scenes.csv", fields, TRANSFORM, timeout=TIMEOUT, **options)


async def tables(folder, origin):
    cache = random.choice([{}, {"cache": folder / "cache", "cache_size": 1 << 20}])
    await compare(scenes(folder), scenes(folder, root=origin, **cache))


async def workers(folder, origin):
    await compare(scenes(folder), scenes(folder, root=origin), num_workers=1)
    await asyncio.sleep(20)  # or starting processes would take all the time


async def streams(folder, origin):
    def mixed(root):
        async def size(number):
            return len(await read_bytes(f"{root}/images/{number}.jpg", timeout=TIMEOUT))

        halves = [IterableDataset.from_iterable(range(n, n + 8)).shuffle(4) for n in (0, 8)]
        return IterableDataset.mix(halves, [2, 1]).repeat(2).map(size)

    await compare(mixed(folder), mixed(origin))


async def dead_links(folder, origin):
    table = {"id": list(range(32))}  # the last 8 have no file
    fields = F.Image("images/{id}.jpg"), F.Column("id")
    dataset = TableDataset(table, fields, TRANSFORM, root=origin, timeout=TIMEOUT)
    loader = DataLoader(dataset, 4, shuffle=True, on_error="skip")
    assert sorted([id async for _, ids in loader for id in ids]) == list(range(24))
    assert sorted(index for index, _ in loader.failures) == list(range(24, 32))


async def requests(folder, origin):
    async def ask(batcher, number):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(random.choice([0.0005, None, None])):
                assert await batcher.submit(number) == number * 2

    async with Batcher(lambda numbers: numbers * 2) as batcher:
        await asyncio.gather(*(ask(batcher, number) for number in range(100)))


async def soak(folder, origin, minutes):
    me, rounds = psutil.Process(), Counter()

    async def repeat(job):
        while True:
            await job(folder, origin)
            rounds[job.__name__] += 1
            await asyncio.sleep(random.uniform(0, 0.2))

    async with asyncio.TaskGroup() as group:
        jobs = photos, photos, small_photos, tables, workers, streams, dead_links, requests
        tasks = [group.create_task(repeat(job)) for job in jobs]
        for minute in range(1, minutes + 1):
            await asyncio.sleep(60)
            print(
                f"minute {minute}: {me.memory_info().rss / 1e6:.0f} MB, "
                f"{me.num_threads()} threads, {me.num_fds()} descriptors, rounds {dict(rounds)}",
                flush=True,
            )
        for task in tasks:
            task.cancel()


if __name__ == "__main__":
    logging.getLogger("asyncloader").setLevel(logging.ERROR)  # the dead links are meant
    with tempfile.TemporaryDirectory() as name:
        write_inputs(Path(name))
        ours, theirs = multiprocessing.Pipe()
        spawn = multiprocessing.get_context("spawn")
        spawn.Process(target=serve_with_faults, args=(Path(name), theirs), daemon=True).start()
        asyncio.run(soak(Path(name), ours.recv(), int(sys.argv[1]) if sys.argv[1:] else 30))
