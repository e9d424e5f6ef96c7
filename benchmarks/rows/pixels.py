"""One thread decoding and transforming files that are already in memory, and the time to start."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.harness import (
    MEAN,
    OURS,
    STD,
    Meter,
    Row,
    compile_background_kernels,
    data_folder,
    photos,
)

CHAINS = {
    "train": [("RandomResizedCrop", 224), ("RandomHorizontalFlip",)],
    "jitter": [("RandomResizedCrop", 224), ("ColorJitter", 0.4, 0.4, 0.4, 0.1)],
    "evaluate": [("Resize", 256), ("CenterCrop", 224)],
    "tiny": [("RandomCrop", 32, 4), ("RandomHorizontalFlip",)],
}


def opened(path):
    from PIL import Image

    return Image.open(path).convert("RGB")


def mosaic(paths):
    """12 megapixels of real detail, which an enlarged photo would lack."""
    from PIL import Image

    tiles = itertools.cycle([np.asarray(opened(path).resize((500, 375))) for path in paths])
    rows = [np.hstack([next(tiles) for _ in range(8)]) for _ in range(8)]
    return Image.fromarray(np.vstack(rows))


def prepare(kind):
    folder, paths = data_folder(f"pixels-{kind}"), photos()[:64]
    if kind == "photos" or any(folder.iterdir()):
        return
    if kind == "12-megapixels":
        mosaic(paths).save(folder / "0.jpg", quality=92)
        return
    for number, image in enumerate(map(opened, paths)):
        if kind == "32-pixels":
            image.resize((32, 32)).save(folder / f"{number}.jpg")
        else:
            image.save(folder / f"{number}.{kind}", icc_profile=None)


def files_per_second(kind, load):
    paths = photos()[:250] if kind == "photos" else sorted(data_folder(f"pixels-{kind}").iterdir())
    files, meter = [path.read_bytes() for path in paths], Meter()
    for data in itertools.cycle(files):
        load(data)
        if meter.count(1):
            break
    return meter.rate


def steps(module, chain):
    return [getattr(module, name)(*arguments) for name, *arguments in CHAINS[chain]]


def ours(kind, chain):
    from asyncloader import transforms as T
    from asyncloader.transforms.pipeline import ImagePipeline

    transform = T.Compose([*steps(T, chain), T.ToTensor(), T.Normalize(MEAN, STD)])
    return files_per_second(kind, ImagePipeline(transform, fused=False).from_bytes)


def with_tensors(kind, chain):
    import torch
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    def load(data):
        return transform(decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), "RGB"))

    torch.set_num_threads(1)
    floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    transform = v2.Compose(steps(v2, chain) + floats)
    return files_per_second(kind, load)


def with_albumentations(kind, chain):
    from benchmarks.peers.opencv import A, compose, crop_and_flip, decode

    crop, flip = crop_and_flip()
    chains = {
        "train": [crop, flip],
        "jitter": [crop, A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1)],
        "evaluate": [A.SmallestMaxSize(256), A.CenterCrop(224, 224)],
        "tiny": [A.Pad(4), A.RandomCrop(32, 32), flip],
    }
    transform = compose(*chains[chain])
    return files_per_second(kind, lambda data: transform(image=decode(data)))


def row(kind, chain):
    contenders = {OURS: ours, "torchvision v2": with_tensors, "Albumentations": with_albumentations}
    names = ", ".join(name for name, *_ in CHAINS[chain])
    return Row(
        f"pixels-{kind}-{chain}",
        f"One thread, {kind}: decode, {names}, to floats, normalise",
        {name: functools.partial(run, kind, chain) for name, run in contenders.items()},
        prepare=functools.partial(prepare, kind),
    )


FIRST_BATCH = """
import sys
{imports}
steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(0.4, 0.2)]
next(iter(DataLoader(ImageFolder(sys.argv[1], T.Compose(steps)), 64, **{options})))
print(flush=True)
"""
OUR_PROGRAM = FIRST_BATCH.format(
    imports="from asyncloader import DataLoader, ImageFolder, transforms as T", options={}
)
TORCH_PROGRAM = FIRST_BATCH.format(
    imports="from torch.utils.data import DataLoader; from torchvision import transforms as T\n"
    "from torchvision.datasets import ImageFolder",
    options={"num_workers": 2},
)


def seconds_to_first_batch(program, earlier_runs):
    with tempfile.TemporaryDirectory() as classes, tempfile.TemporaryDirectory() as kernels:
        os.symlink(data_folder("photos"), f"{classes}/photos")
        command = [sys.executable, "-c", program, classes]
        environment = os.environ | {"NUMBA_CACHE_DIR": kernels}
        for _ in range(earlier_runs + 1):
            started = time.perf_counter()
            with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
                if not process.stdout.readline():
                    raise RuntimeError("the program gave no batch")
                seconds = time.perf_counter() - started
            if program is OUR_PROGRAM:
                compile_background_kernels(environment)
    return seconds


def start_row(name, when, earlier_runs):
    return Row(
        name,
        f"From starting Python to the first batch of 64 augmented photos, {when}",
        {
            OURS: functools.partial(seconds_to_first_batch, OUR_PROGRAM, earlier_runs),
            "torch": functools.partial(seconds_to_first_batch, TORCH_PROGRAM, 0),
        },
        unit="s",
        lower_is_better=True,
    )


ROWS = [
    row("photos", "train"),
    row("photos", "jitter"),
    row("photos", "evaluate"),
    row("12-megapixels", "evaluate"),
    row("32-pixels", "tiny"),
    row("webp", "train"),
    start_row("pixels-first-start", "with every kernel still to compile", earlier_runs=0),
    start_row("pixels-later-start", "with the kernels on disk", earlier_runs=1),
]
