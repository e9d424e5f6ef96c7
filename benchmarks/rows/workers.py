"""Worker processes beside torch's, at the same count, on code that holds the GIL."""

import asyncio
import contextlib
import itertools
import tempfile
import time
from functools import partial

import numpy as np

from asyncloader.runtime.cpus import usable_cpus
from benchmarks.harness import OURS, Row, async_rate, data_folder, rate
from benchmarks.rows import images

WORKERS = usable_cpus()


class Computed:
    """Each sample runs `turns` turns of pure Python, and may first wait as if for I/O."""

    def __init__(self, turns, shape, wait=0.0):
        self.turns, self.shape, self.wait = turns, shape, wait

    def __len__(self):
        return 100_000

    def compute(self, index):
        total = 0
        for turn in range(self.turns):
            total += turn * index % 7
        return np.full(self.shape, total, np.float32), index

    def __getitem__(self, index):
        if self.wait:
            time.sleep(self.wait)
        return self.compute(index)


class Awaited(Computed):
    async def __getitem__(self, index):
        await asyncio.sleep(self.wait)
        return self.compute(index)


def ours(make, batch, **options):
    from asyncloader import DataLoader

    return async_rate(DataLoader(make(), batch, True, num_workers=WORKERS, **options))


def in_torch(make, batch):
    from torch.utils.data import DataLoader

    return rate(DataLoader(make(), batch, True, num_workers=WORKERS, persistent_workers=True))


def row(name, what, batch, *arguments, our_dataset=Computed):
    contenders = {
        OURS: partial(ours, partial(our_dataset, *arguments), batch),
        "torch": partial(in_torch, partial(Computed, *arguments), batch),
    }
    return Row(f"workers{name}", f"{what}; batches of {batch}", contenders)


def torchvision_photos():
    return images.PeerDataset(images.PHOTOS, images.peer_decoder(images.PHOTOS, "Pillow"))


def photos_in_ours():
    dataset = torchvision_photos()
    dataset.local = None  # only for URLs, and it does not pickle
    return ours(lambda: dataset, 64)


def epoch_start(library):
    """Milliseconds from a later epoch's start to its first batch, with the default settings."""
    from torch.utils import data

    import asyncloader

    loader = {OURS: asyncloader, "torch": data}[library].DataLoader(
        Computed(0, 8), 8, num_workers=WORKERS
    )
    times = []
    for _ in range(12):
        started = time.perf_counter()
        next(iter(loader))
        times.append(time.perf_counter() - started)
    return np.median(times) * 1e3


def start_of_eight(library, figure, **options):
    """The CPU-seconds or the megabytes that eight workers take to give their first tensors."""
    import psutil
    import torch

    import asyncloader

    class Tensors(torch.utils.data.Dataset):
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            return torch.full((4,), index)

    def usage():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        if figure == "cpu":
            return sum(sum(process.cpu_times()[:2]) for process in processes)
        return sum(process.memory_full_info().pss for process in processes) / 1e6

    loader = {OURS: asyncloader, "torch": torch.utils.data}[library].DataLoader
    before, batches = usage(), iter(loader(Tensors(), 8, num_workers=8, **options))
    for _ in range(16):
        next(batches)
    return usage() - before


def start_row(name, what, figure, unit, **options):
    contenders = {
        OURS: partial(start_of_eight, OURS, figure, **options),
        "torch": partial(start_of_eight, "torch", figure),
    }
    return Row(f"workers-start-{name}", what, contenders, unit, lower_is_better=True)


def large_index():
    path = data_folder("indexes") / "ten-million.csv"
    if not path.exists():
        names = itertools.cycle(photo.name for photo in images.PHOTOS.files())
        with path.open("w") as file:
            file.write("path,label\n")
            file.writelines(f"{next(names)},{number % 1000}\n" for number in range(10**7))
    return path


def memory_of_a_worker():
    """Megabytes that each worker has to itself, with ten million rows in the index."""
    import psutil

    from asyncloader import CsvImageDataset, DataLoader, transforms

    dataset = CsvImageDataset(large_index(), images.PHOTOS.base(), transforms.RandomResizedCrop(32))
    batches = iter(DataLoader(dataset, 64, True, num_workers=max(2, WORKERS)))
    for _ in range(40):
        next(batches)
    return max(child.memory_full_info().uss for child in psutil.Process().children()) / 1e6


def trainer_cpu(job=images.PHOTOS, floats=True, cache=False, **options):
    """Microseconds of this process's CPU time for each photo, which docs/faster.md builds on."""
    from asyncloader import CsvImageDataset, DataLoader
    from asyncloader import transforms as T

    with contextlib.ExitStack() as stack:
        if options.get("runner") == "ray":
            from tests.support.ray_cluster import two_nodes

            stack.enter_context(two_nodes(object_store_memory=1 << 30))
        transform = images.our_transform()
        transform = transform if floats else T.Compose(transform.transforms[:2])
        cache = stack.enter_context(tempfile.TemporaryDirectory()) if cache else None
        dataset = CsvImageDataset(job.index, job.base(), transform, cache=cache)
        batches = iter(stack.enter_context(DataLoader(dataset, 64, True, **options)))
        for count in 24, 48:  # the first round warms up
            started = time.process_time()
            for _ in range(count):
                next(batches)
        return (time.process_time() - started) / (64 * count) * 1e6


def cost(name, what, **options):
    contenders = {OURS: partial(trainer_cpu, **options)}
    what = f"The training process's CPU time for a photo, {what}"
    return Row(f"workers-cost-{name}", what, contenders, "us", True, images.PHOTOS.prepare)


ROWS = [
    row("", "20,000 turns of Python a sample, giving 3x64x64 floats", 32, 20_000, (3, 64, 64)),
    row("-large", "The same, giving 3x224x224 floats", 64, 20_000, (3, 224, 224)),
    row("-light", "1,000 turns of Python a sample, giving 16 floats", 32, 1000, 16),
    row("-batch-1", "1,000 turns of Python a sample, giving 16 floats", 1, 1000, 16),
    row(
        "-waiting",
        "10 ms of I/O and then 20,000 turns of Python a sample",
        32,
        *(20_000, (3, 64, 64), 0.01),
        our_dataset=Awaited,
    ),
    Row(
        "workers-torchvision",
        "One dataset of photos, with Pillow and torchvision's transforms; batches of 64",
        {OURS: photos_in_ours, "torch": partial(in_torch, torchvision_photos, 64)},
        prepare=images.PHOTOS.prepare,
    ),
    Row(
        "workers-epoch-start",
        "From the start of a later epoch to its first batch",
        {name: partial(epoch_start, name) for name in (OURS, "torch")},
        "ms",
        lower_is_better=True,
    ),
    start_row("cpu", "CPU time to start eight workers that use torch", "cpu", "s"),
    start_row("memory", "The memory that they add", "memory", "MB"),
    start_row(
        "cpu-forked",
        'That CPU time with `multiprocessing_context="fork"`, which is how torch starts them',
        *("cpu", "s"),
        multiprocessing_context="fork",
    ),
    Row(
        "workers-memory",
        "A worker's private memory, with an index of ten million rows",
        {OURS: memory_of_a_worker},
        "MB",
        lower_is_better=True,
        prepare=large_index,
    ),
    cost("disk", "loaded from disk on its own threads"),
    cost("http", "loaded over HTTP on its own threads", job=images.Job(latency=0.03)),
    cost("cache", "loaded from the cache on its own threads", cache=True),
    cost("process", "taken from worker processes", num_workers=WORKERS),
    cost("process-uint8", "taken from them as uint8", num_workers=WORKERS, floats=False),
    cost("ray", "taken from Ray actors", runner="ray"),
    cost("ray-uint8", "taken from them as uint8", runner="ray", floats=False),
]
