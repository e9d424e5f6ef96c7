"""TarDataset beside the webdataset package under torch's DataLoader."""

import functools
import io
import itertools

from benchmarks.harness import OURS, Row, async_rate, data_folder, photos, rate, url

SHARDS = 8
BATCH = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PER_SHARD = {"photos": 250, "thumbs": 2500}
REPEATS = 8  # an epoch lists every shard this often, so that starting one does not dominate


def thumbnail(path):
    from PIL import Image

    file = io.BytesIO()
    Image.open(path).convert("RGB").resize((64, 64)).save(file, "JPEG", quality=90)
    return file.getvalue()


def shard_paths(kind, suffix):
    return [data_folder("shards") / f"{kind}-{number}.{suffix}" for number in range(SHARDS)]


def write_shards(kind, suffix):
    import webdataset

    if missing := [path for path in shard_paths(kind, suffix) if not path.exists()]:
        files = [p.read_bytes() if kind == "photos" else thumbnail(p) for p in photos()[:250]]
        samples = enumerate(itertools.cycle(files))
        for path in missing:
            with webdataset.TarWriter(str(path)) as writer:
                for number, file in itertools.islice(samples, PER_SHARD[kind]):
                    writer.write({"__key__": f"{number:07}", "jpg": file, "cls": number % 1000})


def locations(kind, suffix, latency):
    paths = shard_paths(kind, suffix) * REPEATS
    return [str(path) if latency is None else url(path, latency) for path in paths]


def augmentation(T):
    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor()]
    return T.Compose([*steps, T.Normalize(MEAN, STD)])


def ours(kind, suffix, latency):
    from asyncloader import DataLoader, TarDataset, transforms

    transform = augmentation(transforms) if kind == "photos" else None
    return async_rate(DataLoader(TarDataset(locations(kind, suffix, latency), transform), BATCH))


def theirs(kind, suffix, latency, workers_per_cpu):
    import torch
    import webdataset
    from torchvision import transforms

    from asyncloader.runtime.cpus import usable_cpus

    shards = webdataset.WebDataset(locations(kind, suffix, latency), shardshuffle=100)
    samples = shards.shuffle(1000).decode("pil" if kind == "photos" else "rgb8")
    samples = samples.to_tuple("jpg", "cls")
    if kind == "photos":
        samples = samples.map_tuple(augmentation(transforms), None)
    workers = min(workers_per_cpu * usable_cpus(), SHARDS * REPEATS)
    return rate(
        torch.utils.data.DataLoader(samples, BATCH, num_workers=workers, persistent_workers=True)
    )


def row(name, what, kind, suffix="tar", latency=None):
    job = kind, suffix, latency
    contenders = {
        OURS: functools.partial(ours, *job),
        "webdataset, a worker per CPU": functools.partial(theirs, *job, 1),
        "webdataset, two per CPU": functools.partial(theirs, *job, 2),
    }
    return Row(name, what, contenders, prepare=functools.partial(write_shards, kind, suffix))


ROWS = [
    row("shards-photos", "Photos from local tar shards, cropped and normalised", "photos"),
    row("shards-photos-gzip", "The same from gzipped shards", "photos", "tar.gz"),
    row("shards-photos-remote", "The same over HTTP, 30 ms a request", "photos", latency=0.03),
    row("shards-thumbs", "64-pixel JPEGs from local tar shards", "thumbs"),
]
