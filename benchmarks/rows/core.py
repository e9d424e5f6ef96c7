"""The loader's own costs, its samplers and its collate functions, beside torch's."""

import asyncio
import compileall
import importlib.resources
import subprocess
import sys
import time
from functools import partial

import numpy as np

from benchmarks.harness import OURS, Meter, Row, async_rate, rate


def arrays(count=50_000):
    rng = np.random.default_rng(0)
    return rng.integers(0, 255, (count, 3, 32, 32), np.uint8), np.arange(count)


def our_arrays(batch):
    from asyncloader import DataLoader, TensorDataset

    return async_rate(DataLoader(TensorDataset(*arrays()), batch, shuffle=True))


def torch_arrays(batch, whole_batches):
    import torch
    from torch.utils import data

    dataset = data.TensorDataset(*map(torch.from_numpy, arrays()))
    if not whole_batches:
        return rate(data.DataLoader(dataset, batch, shuffle=True))
    batches = data.BatchSampler(data.RandomSampler(dataset), batch, drop_last=False)
    return rate(data.DataLoader(dataset, None, sampler=batches))


def arrays_row(name, batch):
    """torch is the faster for indexing a whole batch at once, unless that is one sample."""
    peer = "torch, indexed by batch" if batch > 1 else "torch"
    contenders = {OURS: partial(our_arrays, batch), peer: partial(torch_arrays, batch, batch > 1)}
    return Row(name, f"`TensorDataset` of 3x32x32 images, batches of {batch}", contenders)


class SyncRows:
    def __init__(self, wait=0.0):
        self.rows, self.wait = np.zeros((500_000, 16), np.uint8), wait

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        if self.wait:
            time.sleep(self.wait)
        return self.rows[index], index


class AsyncRows(SyncRows):
    async def __getitem__(self, index):
        if self.wait:
            await asyncio.sleep(self.wait)
        return self.rows[index], index


def our_rows(kind, batch, wait, run):
    from asyncloader import DataLoader

    return run(DataLoader(kind(wait), batch, shuffle=True))


def torch_rows(batch, wait, workers):
    from torch.utils.data import DataLoader

    return rate(DataLoader(SyncRows(wait), batch, shuffle=True, num_workers=workers))


def users_row(name, what, kind, batch, wait=0.0, run=async_rate):
    workers = 32 if wait else 0
    contenders = {
        OURS: partial(our_rows, kind, batch, wait, run),
        f"torch, {workers} workers": partial(torch_rows, batch, wait, workers),
    }
    return Row(name, f"A user's {what}, batches of {batch}", contenders)


def library(name):
    if name == OURS:
        import asyncloader

        return asyncloader
    import torch.utils.data

    return torch.utils.data


def stream_rate(name):
    module = library(name)

    class Numbers(module.IterableDataset):
        def __iter__(self):
            return ((number, number) for number in range(10**9))

    return rate(module.DataLoader(Numbers(), 256))


SAMPLERS = {
    "sequential": lambda module, size: module.SequentialSampler(range(size)),
    "random": lambda module, size: module.RandomSampler(range(size)),
    "weighted": lambda module, size: module.WeightedRandomSampler(np.arange(size) % 9.0, size),
    "distributed": lambda module, size: module.DistributedSampler(range(size), 8, 0),
}


def sampler_rate(name, kind):
    module = library(name)
    return rate(module.BatchSampler(SAMPLERS[kind](module, 10**6), 256, False), size=len)


def bucket_rate():
    from asyncloader import BucketBatchSampler

    return rate(BucketBatchSampler(np.random.default_rng(0).integers(1, 500, 10**6), 256), size=len)


def first_shuffled_batch(name):
    module, started = library(name), time.perf_counter()
    next(iter(module.DataLoader(range(10**7), 256, shuffle=True)))
    return (time.perf_counter() - started) * 1e3


def collate_rate(name, kind):
    rng = np.random.default_rng(0)
    if kind == "stack":
        samples = [(rng.random((3, 224, 224), np.float32), label) for label in range(64)]
    else:
        samples = [rng.integers(0, 9999, length) for length in rng.integers(5, 200, 64)]
    if name == OURS:
        names = {"stack": "default_collate", "pad": "pad_collate", "concat": "concat_collate"}
        collate = getattr(library(name), names[kind])
    else:
        collate = torch_collate(kind)
    meter = Meter()
    while not meter.count(len(samples)):
        collate(samples)
    return meter.rate


def torch_collate(kind):
    import torch

    pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)

    def ragged(samples):
        joined = (pad if kind == "pad" else torch.cat)(list(map(torch.from_numpy, samples)))
        return joined, torch.tensor(list(map(len, samples)))

    return torch.utils.data.default_collate if kind == "stack" else ragged


def start_and_stop():
    from asyncloader import DataLoader, Subset

    async def run(count=3000):
        dataset, started = Subset(AsyncRows(), range(8)), time.perf_counter()
        for _ in range(count):
            async for _ in DataLoader(dataset, 8):
                pass
        return (time.perf_counter() - started) / count * 1e3

    return asyncio.run(run())


def import_time(statement):
    code = f"import numpy, time; t = time.time(); {statement}; print(time.time() - t)"
    compileall.compile_dir(importlib.resources.files(OURS), quiet=1)  # as installing does
    runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9)]
    return np.median(runs) * 1e3


def both(function, *arguments):
    return {name: partial(function, name, *arguments) for name in (OURS, "torch")}


AT_ONCE = "`async __getitem__` that returns at once"
ROWS = [
    arrays_row("arrays", 256),
    arrays_row("arrays-batch-1", 1),
    users_row("async", AT_ONCE, AsyncRows, 256),
    users_row("async-for", f"{AT_ONCE}, plain `for`", AsyncRows, 256, run=rate),
    users_row("async-batch-1", AT_ONCE, AsyncRows, 1),
    users_row("async-waiting", "`async __getitem__` that waits 10 ms", AsyncRows, 64, wait=0.01),
    users_row("sync", "plain `__getitem__`", SyncRows, 256),
    users_row("sync-batch-1", "plain `__getitem__`, plain `for`", SyncRows, 1, run=rate),
    Row("stream", "A user's plain stream of numbers, batches of 256", both(stream_rate)),
    *(
        Row(
            f"sampler-{kind}",
            f"A {kind} sampler of a million, by hand",
            both(sampler_rate, kind),
            "indices/s",
        )
        for kind in SAMPLERS
    ),
    Row("sampler-buckets", "`BucketBatchSampler` of a million", {OURS: bucket_rate}, "indices/s"),
    Row(
        "shuffle-first-batch",
        "The first batch of a shuffle of ten million",
        both(first_shuffled_batch),
        "ms",
        True,
    ),
    Row("collate-stack", "`default_collate` of 64 float images", both(collate_rate, "stack")),
    Row("collate-pad", "`pad_collate` of 64 token arrays", both(collate_rate, "pad")),
    Row("collate-concat", "`concat_collate` of 64 token arrays", both(collate_rate, "concat")),
    Row(
        "start-and-stop",
        "A new loader for 8 samples, run to its end",
        {OURS: start_and_stop},
        "ms",
        True,
    ),
    *(
        Row(name, f"`{code}`, after numpy", {OURS: partial(import_time, code)}, "ms", True)
        for name, code in [
            ("import", "import asyncloader"),
            ("import-loader", "from asyncloader import DataLoader"),
        ]
    ),
]
