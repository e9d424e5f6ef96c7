"""Epochs with `cache=`, beside peers that read each file every time or keep decoded pixels."""

import itertools
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.harness import OURS, SECONDS, Row, async_rate, data_folder, photos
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


def our_loader(job, cache, cache_size=None):
    from asyncloader import CsvImageDataset, DataLoader

    folder = source_of(job)
    base = folder if job.latency is None else images.url(folder, job.latency)
    transform = images.our_transform() if job.augmented else None
    options = {"cache": cache, "cache_size": cache_size}
    dataset = CsvImageDataset(folder / "index.csv", base, transform, **options)
    return DataLoader(dataset, job.batch, shuffle=True)


def one_epoch(loader):
    started = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - started)


def start_up(job):
    """A peer's rate is counted after a warm-up, so ours leaves out loading the kernels too."""
    loader, until = our_loader(job, None), time.perf_counter() + SECONDS / 3
    while time.perf_counter() < until:
        for _ in itertools.islice(loader, 16):
            pass


def first_epoch(job, cache):
    start_up(job)
    return one_epoch(our_loader(job, cache))


def first_epoch_in_used_memory(job, cache):
    """A virtual machine is slow to give new memory, so this reuses a deleted cache's."""
    in_new_cache(first_epoch, job)
    return one_epoch(our_loader(job, cache))


def later_epochs(job, cache, cache_size=None):
    one_epoch(loader := our_loader(job, cache, cache_size))
    return async_rate(loader)


def half_cached(job, cache):
    from PIL import Image

    sizes = (Image.open(path).size for path in source_of(job).glob("*.jpg"))
    return later_epochs(job, cache, sum(3 * width * height for width, height in sizes) // 2)


def from_disk(job, cache):
    """Another process fills it, since the system keeps the pages that this one has mapped."""
    with ProcessPoolExecutor(1) as other:
        other.submit(first_epoch, job, cache).result()
    evict(Path(cache))
    return first_epoch(job, cache)


def evict(folder):
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def in_new_cache(meter, job):
    with tempfile.TemporaryDirectory(
        dir=data_folder("caches"), ignore_cleanup_errors=True
    ) as cache:
        return meter(job, cache)


def store_pixels(job):
    prepare(job)
    if not (data_folder("chunks-pixels") / "index.json").exists():
        from benchmarks.peers import chunks, opencv

        pixels = itertools.cycle(opencv.decode(path.read_bytes()) for path in photos())
        chunks.write(data_folder("chunks-pixels"), zip(pixels, range(job.rows), strict=False))


def with_stored_pixels(job):
    from benchmarks.peers import chunks, opencv

    transform = opencv.compose(*opencv.crop_and_flip())
    folder = data_folder("chunks-pixels")
    return lambda: chunks.loader(folder, job.batch, lambda image: transform(image=image)["image"])


def row(name, what, job, peers, meter=later_epochs, prepare=prepare):
    contenders = {OURS: partial(in_new_cache, meter, job)}
    contenders |= {peer: partial(images.run, images.speed, m, job) for peer, m in peers.items()}
    return Row(name, what, contenders, prepare=partial(prepare, job))


PHOTOS = images.Job(rows=FILES)
TINY = images.Job("32-pixels", 256, rows=FILES * 10)
REMOTE = images.Job(latency=0.03, rows=FILES)
REMOTE_TINY = images.Job("32-pixels", 256, 0.03, rows=FILES * 10)
STORED = {"LitData of decoded pixels, with Albumentations": with_stored_pixels}
ROWS = [
    row(
        "cache",
        "Photos from the cache: crop to 224, flip, normalise",
        PHOTOS,
        images.DALI | STORED,
        prepare=store_pixels,
    ),
    row(
        "cache-filling",
        "The first epoch of photos, which fills the cache",
        PHOTOS,
        images.DALI,
        first_epoch,
    ),
    row(
        "cache-filling-used-memory",
        "The same where the machine already has the memory that the file cache takes",
        PHOTOS,
        images.DALI,
        first_epoch_in_used_memory,
    ),
    row("cache-half", "A cache with room for half of the photos", PHOTOS, images.DALI, half_cached),
    row(
        "cache-from-disk",
        "A cache larger than memory: an epoch with none of it in the page cache",
        PHOTOS,
        images.DALI,
        from_disk,
    ),
    row("cache-remote", "Photos 30 ms away, from the cache", REMOTE, images.gathering_peers(4)),
    row("cache-tiny", "32-pixel JPEGs from the cache", TINY, images.DALI),
    row("cache-tiny-filling", "Their first epoch", TINY, images.DALI, first_epoch),
    row(
        "cache-tiny-remote-filling",
        "The first epoch of 32-pixel JPEGs 30 ms away",
        REMOTE_TINY,
        images.gathering_peers(6),
        first_epoch,
    ),
]
