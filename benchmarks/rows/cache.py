"""Epochs with `cache=`, beside peers that have none and read every file each time."""

import os
import shutil
import tempfile
import time
from functools import partial

from benchmarks.harness import OURS, Row, async_rate, data_folder
from benchmarks.rows import images

FILES = 2000


def source_of(job):
    return data_folder(f"cache-{job.kind}")


def prepare(job):
    """Links give each row a file of its own name, so that each has its own entry."""
    job.prepare()
    files, folder = job.files(), source_of(job)
    for number in range(job.rows):
        if not (link := folder / f"{number}.jpg").exists():
            os.symlink(files[number % len(files)].resolve(), link)
    (folder / "index.csv").write_text("".join(f"{n}.jpg,{n % 1000}\n" for n in range(job.rows)))


def ours(job, first_epoch):
    from asyncloader import CsvImageDataset, DataLoader

    folder, cache = source_of(job), tempfile.mkdtemp(dir=data_folder("caches"))
    base = folder if job.latency is None else images.url(folder, job.latency)
    transform = images.our_transform() if job.augmented else None
    try:
        dataset = CsvImageDataset(folder / "index.csv", base, transform, cache=cache)
        loader = DataLoader(dataset, job.batch, shuffle=True)
        started = time.perf_counter()
        filling = sum(len(labels) for _, labels in loader) / (time.perf_counter() - started)
        return filling if first_epoch else async_rate(loader)
    finally:
        shutil.rmtree(cache, ignore_errors=True)


def row(name, what, job, peers, first_epoch=False):
    contenders = {OURS: partial(ours, job, first_epoch)}
    contenders |= {peer: partial(images.run, images.speed, m, job) for peer, m in peers.items()}
    return Row(name, what, contenders, prepare=partial(prepare, job))


PHOTOS = images.Job(rows=FILES)
TINY = images.Job("32-pixels", 256, rows=FILES * 10)
REMOTE = images.Job(latency=0.03, rows=FILES)
REMOTE_TINY = images.Job("32-pixels", 256, 0.03, rows=FILES * 10)
GATHERING = "torch with aiohttp, 6 workers"  # the best peer at this job
ROWS = [
    row("cache", "Photos from the cache: crop to 224, flip, normalise", PHOTOS, images.LOCAL),
    row("cache-filling", "The first epoch, which fills it", PHOTOS, images.LOCAL, first_epoch=True),
    row("cache-remote", "Photos 30 ms away, from the cache", REMOTE, images.remote_peers(32, [4])),
    row("cache-tiny", "32-pixel JPEGs from the cache", TINY, images.LOCAL),
    row("cache-tiny-filling", "Their first epoch", TINY, images.LOCAL, first_epoch=True),
    row(
        "cache-tiny-remote-filling",
        "The first epoch of 32-pixel JPEGs 30 ms away",
        REMOTE_TINY,
        {GATHERING: images.remote_peers(64, [6])[GATHERING]},
        first_epoch=True,
    ),
]
