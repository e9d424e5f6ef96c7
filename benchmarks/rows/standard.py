"""The standard datasets beside torchvision's, on generated files of the real size and format."""

import functools
import pickle
import struct

import numpy as np

from benchmarks.harness import OURS, Row, async_rate, data_folder, rate

BATCH = 128


def prepare():
    root, rng = data_folder("standard"), np.random.default_rng(0)
    cifar, mnist = root / "cifar-10-batches-py", root / "MNIST/raw"
    if cifar.exists():
        return
    mnist.mkdir(parents=True, exist_ok=True)
    for split, count in [("train", 60_000), ("t10k", 10_000)]:
        images = struct.pack(">4I", 0x803, count, 28, 28) + rng.bytes(count * 28 * 28)
        labels = struct.pack(">2I", 0x801, count) + rng.integers(0, 10, count, np.uint8).tobytes()
        (mnist / f"{split}-images-idx3-ubyte").write_bytes(images)
        (mnist / f"{split}-labels-idx1-ubyte").write_bytes(labels)
    cifar.mkdir()
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        batch = {
            "data": rng.integers(0, 256, (10_000, 3072), np.uint8),
            "labels": rng.integers(0, 10, 10_000).tolist(),
        }
        (cifar / name).write_bytes(pickle.dumps(batch))
    (cifar / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))


def steps(T, name, augment):
    channels = 1 if name == "MNIST" else 3
    first = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip()] if augment else []
    return T.Compose([*first, T.ToTensor(), T.Normalize([0.5] * channels, [0.25] * channels)])


def ours(name, augment):
    import asyncloader
    from asyncloader import transforms

    dataset = getattr(asyncloader, name)(
        data_folder("standard"), transform=steps(transforms, name, augment)
    )
    return async_rate(asyncloader.DataLoader(dataset, BATCH, shuffle=True))


def in_torch(name, augment):
    """At the best of three worker counts."""
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    from asyncloader.runtime.cpus import usable_cpus

    datasets.cifar.check_integrity = lambda *_: True  # the pixels are not the real ones
    dataset = getattr(datasets, name)(
        data_folder("standard"), transform=steps(transforms, name, augment)
    )
    return max(
        rate(DataLoader(dataset, BATCH, True, num_workers=count, persistent_workers=count > 0))
        for count in (0, usable_cpus(), 2 * usable_cpus())
    )


def row(title, what, name, augment=False):
    contenders = {OURS: ours, "torch + torchvision": in_torch}
    return Row(
        title,
        f"{what}, ToTensor and Normalize, batches of {BATCH}",
        {who: functools.partial(run, name, augment) for who, run in contenders.items()},
        prepare=prepare,
    )


ROWS = [
    row("cifar10", "CIFAR-10", "CIFAR10"),
    row("cifar10-augmented", "CIFAR-10, padded random crop, flip", "CIFAR10", augment=True),
    row("mnist", "MNIST", "MNIST"),
]
