"""The main job, a CSV-indexed image dataset, beside DALI, torch, SPDL and Grain."""

import asyncio
import io
import itertools
import os
import sys
import threading
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    CPUS,
    MEAN,
    OURS,
    STD,
    Meter,
    Row,
    async_rate,
    data_folder,
    photos,
    rate,
    url,
)
from benchmarks.rows import pixels


@dataclass(frozen=True)
class Job:
    kind: str = "photos"
    batch: int = 64
    latency: float | None = None
    rows: int = 100_000
    padded_crop: bool = False
    """CIFAR's augmentation, for the small images, which otherwise have none."""

    @property
    def augmented(self):
        return self.kind != "32-pixels" or self.padded_crop

    @property
    def index(self):
        return data_folder("indexes") / f"{self.kind}-{self.rows}.csv"

    def files(self):
        if self.kind == "photos":
            return photos()
        return sorted(data_folder(f"pixels-{self.kind}").iterdir())

    def prepare(self):
        if self.kind == "cold":
            for number, photo in zip(range(self.rows), itertools.cycle(photos())):
                (data_folder("pixels-cold") / f"{number}.jpg").write_bytes(photo.read_bytes())
            os.sync()
        else:
            pixels.prepare(self.kind)
        rows = zip(range(self.rows), itertools.cycle(self.files()))
        self.index.write_text("path,label\n" + "".join(f"{p.name},{n % 1000}\n" for n, p in rows))

    def base(self):
        folder = self.files()[0].parent
        return str(folder) if self.latency is None else url(folder, self.latency)


def random_crop(transforms, padded):
    return transforms.RandomCrop(32, 4) if padded else transforms.RandomResizedCrop(224)


def our_transform(padded_crop=False):
    from asyncloader import transforms as T

    crop = [random_crop(T, padded_crop), T.RandomHorizontalFlip()]
    return T.Compose([*crop, T.ToTensor(), T.Normalize(MEAN, STD)])


def ours(job, **options):
    from asyncloader import CsvImageDataset, DataLoader

    transform = our_transform(job.padded_crop) if job.augmented else None

    def make():
        dataset = CsvImageDataset(job.index, job.base(), transform)
        return DataLoader(dataset, job.batch, shuffle=True, **options)

    return make


class PeerDataset:
    """The usual map-style dataset, with torchvision's fastest decoder unless told otherwise."""

    def __init__(self, job, decode):
        base, lines = job.base(), job.index.read_text().splitlines()[1:]
        self.rows = [(f"{base}/{n}", int(label)) for n, label in (x.split(",") for x in lines)]
        self.decode, self.local = decode, threading.local()

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        uri, label = self.rows[index]
        if not uri.startswith("http"):
            return self.decode(Path(uri).read_bytes()), label
        if not hasattr(self.local, "pool"):
            import urllib3

            self.local.pool = urllib3.PoolManager()
        return self.decode(self.local.pool.request("GET", uri).data), label


class GatheringDataset(PeerDataset):
    """What an expert builds by hand: each worker fetches its batch with aiohttp."""

    runner = session = None

    def __getitems__(self, indices):
        self.runner = self.runner or asyncio.Runner()
        bodies = self.runner.run(self.fetch_all(indices))
        return [(self.decode(b), self.rows[i][1]) for i, b in zip(indices, bodies, strict=True)]

    async def fetch_all(self, indices):
        import aiohttp

        self.session = self.session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0)
        )

        async def fetch(index):
            async with self.session.get(self.rows[index][0]) as reply:
                return await reply.read()

        return await asyncio.gather(*map(fetch, indices))


def peer_decoder(job, library="torchvision"):
    import torch
    from PIL import Image
    from torchvision import transforms as v1
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    if library == "Albumentations":
        from benchmarks.peers import opencv

        return opencv.augmented()
    if library == "Pillow":
        steps = [v1.RandomResizedCrop(224), v1.RandomHorizontalFlip(), v1.ToTensor()]
        finish = v1.Compose([*steps, v1.Normalize(MEAN, STD, inplace=True)])
        return lambda data: finish(Image.open(io.BytesIO(data)).convert("RGB"))
    steps = [
        random_crop(v2, job.padded_crop),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, True),
    ]
    finish = v2.Compose([*steps, v2.Normalize(MEAN, STD, inplace=True)])

    def decode(data):
        image = decode_image(torch.frombuffer(data, dtype=torch.uint8), "RGB")
        return finish(image) if job.augmented else image

    return decode


def with_torch(job, workers=CPUS, library="torchvision", dataset=PeerDataset):
    from torch.utils.data import DataLoader

    decode = peer_decoder(job, library)
    return lambda: DataLoader(dataset(job, decode), job.batch, True, num_workers=workers)


def with_spdl(job):
    from spdl.pipeline import PipelineBuilder
    from torch.utils.data import default_collate

    decode = peer_decoder(job)

    def make():
        dataset = PeerDataset(job, decode)
        order = np.random.default_rng().permutation(len(dataset)).tolist()
        load = lambda batch: default_collate([dataset[index] for index in batch])  # noqa: E731
        groups = (order[start : start + job.batch] for start in range(0, len(order), job.batch))
        stages = PipelineBuilder().add_source(groups)
        stages = stages.pipe(load, concurrency=CPUS, output_order="input")
        pipeline = stages.add_sink(4).build(num_threads=CPUS + 1)
        pipeline.start()
        return pipeline

    return lambda: Repeated(make)


class Repeated:
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        self.pipeline = self.make()
        return iter(self.pipeline)


def with_grain(job):
    import grain

    decode = peer_decoder(job)

    def make():
        samples = grain.MapDataset.source(PeerDataset(job, decode)).shuffle(seed=0)
        arrays = samples.map(lambda sample: (sample[0].numpy(), sample[1]))
        threads = grain.ReadOptions(num_threads=CPUS + 1, prefetch_buffer_size=512)
        return arrays.to_iter_dataset(threads).batch(job.batch)

    return make


def with_dali(job, steps=None):
    """`steps` names a function in `peers.dali`, from a file's bytes to one image or several."""
    from benchmarks.peers import dali

    usual = "padded_crop" if job.padded_crop else "augmented" if job.augmented else "decoded"
    load = getattr(dali, steps or usual)

    def make():
        paths, labels = zip(*PeerDataset(job, None).rows, strict=True)

        def graph():
            data, label = dali.files(paths, list(labels))
            images = load(data)
            return *(images if isinstance(images, tuple) else [images]), label

        batches = dali.batches(graph, job.batch, conditionals=bool(steps))
        return Repeated(lambda: itertools.islice(batches, job.rows // job.batch))

    return make


# A meter takes a function that makes the loader, so that imports are not timed.


def speed(make, job):
    return rate(make())


def async_speed(make, job):
    return async_rate(make())


def first_batch(make, job):
    started = time.perf_counter()
    next(iter(make()))
    return (time.perf_counter() - started) * 1e3


def slow_disk(make, job):
    """Each file takes 2 ms to open, as on a network file system. The wait is simulated."""

    def wait(event, arguments):
        if event == "open" and str(arguments[0]).endswith(".jpg"):
            time.sleep(0.002)

    sys.addaudithook(wait)
    return rate(make())


def cold_epoch(make, job):
    for path in job.files():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    loader, started = make(), time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - started)


def memory_in_use():
    """Megabytes of this process and its workers, with shared pages counted once."""
    import psutil

    me = psutil.Process()
    return sum(p.memory_full_info().pss for p in (me, *me.children(recursive=True))) / 1e6


def peak_memory(make, job):
    before, peak = memory_in_use(), 0
    for _ in itertools.islice(make(), 40):
        peak = max(peak, memory_in_use())
    return peak - before


def loop_lag(make, job):
    async def run():
        lags = []

        async def tick():
            while True:
                started = time.perf_counter()
                await asyncio.sleep(0.001)
                lags.append(time.perf_counter() - started - 0.001)

        batches, meter = aiter(make()), Meter()
        await anext(batches)
        ticking = asyncio.create_task(tick())
        while not meter.count(len((await anext(batches))[1])):
            pass
        ticking.cancel()
        return np.percentile(lags, 99) * 1e3

    return asyncio.run(run())


def run(meter, contender, job):
    return meter(contender(job), job)


def row(name, what, job, peers, meter=speed, ours=ours, our_meter=None, unit="samples/s"):
    our_meter = our_meter or (async_speed if meter is speed else meter)
    contenders = {OURS: partial(run, our_meter, ours, job)}
    contenders |= {peer: partial(run, meter, make, job) for peer, make in peers.items()}
    return Row(f"images{name}", what, contenders, unit, unit != "samples/s", job.prepare)


def gathering_peers(*workers):
    gathering = partial(with_torch, dataset=GatheringDataset)
    return {f"torch with aiohttp, {n} workers": partial(gathering, workers=n) for n in workers}


def remote_peers(workers, gathering_workers):
    plain = {f"torch, {workers} workers": partial(with_torch, workers=workers)}
    return plain | gathering_peers(*gathering_workers)


TORCH, SPDL, DALI = {"torch": with_torch}, {"SPDL": with_spdl}, {"DALI": with_dali}
OPENCV = {"torch with Albumentations": partial(with_torch, library="Albumentations")}
PILLOW = {"torch with Pillow": partial(with_torch, library="Pillow")}
PHOTOS, TINY, MILLION = Job(), Job("32-pixels", 256), Job(rows=10**6)
# The first row has every peer. The others have those that have come near the best at their job.
ROWS = [
    row(
        "",
        "Photos from disk: crop to 224, flip, normalise; batches of 64",
        PHOTOS,
        DALI | TORCH | OPENCV | SPDL | {"Grain": with_grain},
    ),
    row("-for", "`images` through plain `for`", PHOTOS, DALI, our_meter=speed),
    row(
        "-workers",
        "`images` in worker processes",
        PHOTOS,
        DALI,
        ours=partial(ours, num_workers=CPUS),
    ),
    row("-batch-1", "`images` in batches of 1", replace(PHOTOS, batch=1), DALI | SPDL),
    row(
        "-12-megapixels",
        "12-megapixel JPEGs, batches of 8",
        Job("12-megapixels", 8),
        DALI | SPDL | OPENCV,
    ),
    row("-png", "The photos as PNG", Job("png"), DALI | PILLOW | OPENCV),
    row("-webp", "The photos as WebP", Job("webp"), DALI | TORCH | OPENCV),
    row("-32-pixels", "32-pixel JPEGs, no transform, batches of 256", TINY, DALI | TORCH),
    row(
        "-32-pixels-augmented",
        "32-pixel JPEGs with a padded random crop, a flip and normalising",
        replace(TINY, padded_crop=True),
        DALI | TORCH,
    ),
    row(
        "-cold-disk",
        "One epoch of 4,000 photos that are not in the page cache",
        Job("cold", rows=4000),
        DALI | SPDL,
        cold_epoch,
    ),
    row(
        "-slow-disk",
        "Photos from a disk that takes 2 ms to open each (simulated)",
        PHOTOS,
        {"torch, 8 workers": partial(with_torch, workers=8)},
        slow_disk,
    ),
    row("-30-ms", "Photos over HTTP, 30 ms a request", Job(latency=0.03), gathering_peers(4)),
    row("-100-ms", "Photos over HTTP, 100 ms a request", Job(latency=0.1), gathering_peers(4)),
    row(
        "-first-batch",
        "From an index of 100,000 photos to the first batch",
        PHOTOS,
        DALI | TORCH,
        first_batch,
        unit="ms",
    ),
    row(
        "-first-batch-10x", "The same with a million", MILLION, DALI | SPDL, first_batch, unit="ms"
    ),
    row(
        "-memory",
        "Peak memory over 40 batches, beyond imports",
        PHOTOS,
        DALI | SPDL,
        peak_memory,
        unit="MB",
    ),
    row(
        "-memory-10x", "The same with a million rows", MILLION, DALI | TORCH, peak_memory, unit="MB"
    ),
    row(
        "-loop-lag",
        "99th-percentile lag of the caller's loop at full speed",
        PHOTOS,
        {},
        loop_lag,
        unit="ms",
    ),
]
