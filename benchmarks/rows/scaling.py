"""Photos on more and more cores, and on their way to a GPU, as far as the machine has those."""

import os
import shutil
from functools import partial

import numpy as np

from benchmarks.harness import OURS, Meter, Row, rate
from benchmarks.rows import images

JOB = images.PHOTOS
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def on_cores(count, library, **options):
    os.sched_setaffinity(0, CORES[:count])
    if library == OURS:
        return rate(images.ours(JOB, **options)())
    return rate(images.with_torch(JOB, workers=count)())


def core_rows(count):
    torch = partial(on_cores, count, "torch")
    what = f"Photos from disk on {count} of the cores"
    threads = {OURS: partial(on_cores, count, OURS), "torch": torch}
    workers = {OURS: partial(on_cores, count, OURS, num_workers=count), "torch": torch}
    yield Row(f"cores-{count}", what, threads, prepare=JOB.prepare)
    if count >= 8:  # where one process's GIL may start to tell
        what = f"{what}, with as many workers"
        yield Row(f"cores-{count}-workers", what, workers, prepare=JOB.prepare)


def arrays():
    rows = np.random.default_rng(0).random((2048, 3, 224, 224), np.float32)
    return rows, np.arange(len(rows))


def our_loader(source, **options):
    from asyncloader import DataLoader, TensorDataset

    if source == "photos":
        return images.ours(JOB, **options)()
    return DataLoader(TensorDataset(*arrays()), JOB.batch, shuffle=True, **options)


def torch_loader(source):
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    if source == "photos":
        dataset = images.PeerDataset(JOB, images.peer_decoder(JOB))
    else:
        dataset = TensorDataset(*map(torch.from_numpy, arrays()))
    options = {"num_workers": len(CORES), "persistent_workers": True, "pin_memory": True}
    return DataLoader(dataset, JOB.batch, shuffle=True, **options)


def on_gpu(make_loader, training):
    """Samples a second that reach the GPU, where they may go through a training step."""
    import torch

    step, loader, meter = resnet_step() if training else None, make_loader(), Meter()
    while True:
        for batch in loader:
            samples, labels = (field.to("cuda", non_blocking=True) for field in batch)
            if step:
                step(samples, labels)
            torch.cuda.current_stream().synchronize()  # as logging the loss would
            if meter.count(len(labels)):
                return meter.rate


def resnet_step():
    import torch
    from torchvision.models import resnet50

    model = resnet50().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(samples, labels):
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(samples), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def gpu_row(name, what, source, training=False, **options):
    contenders = {
        OURS: partial(on_gpu, partial(our_loader, source, **options), training),
        "torch": partial(on_gpu, partial(torch_loader, source), training),
    }
    return Row(f"gpu-{name}", what, contenders, prepare=JOB.prepare)


ROWS = [
    row for count in (1, 2, 4, 8, 16, 32, 64) if count <= len(CORES) for row in core_rows(count)
]

if shutil.which("nvidia-smi"):
    workers = {"device": "cuda", "num_workers": len(CORES)}
    ROWS += [
        gpu_row("photos", 'Photos from disk, with `device="cuda"`', "photos", device="cuda"),
        gpu_row("photos-pinned", "The same, with `pin_memory=True`", "photos", pin_memory=True),
        gpu_row("photos-workers", "The same, with a worker for each core", "photos", **workers),
        gpu_row(
            "arrays", 'Arrays of 3x224x224 floats, with `device="cuda"`', "arrays", device="cuda"
        ),
        gpu_row("arrays-pinned", "The same, with `pin_memory=True`", "arrays", pin_memory=True),
        gpu_row("training", "Photos through ResNet-50 in bfloat16", "photos", True, device="cuda"),
        gpu_row(
            "training-workers", "The same, with a worker for each core", "photos", True, **workers
        ),
    ]
