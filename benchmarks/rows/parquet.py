"""Parquet with the images inside, beside Hugging Face's `datasets` under torch's DataLoader."""

import itertools
import os
import tempfile
import time
from functools import partial

from benchmarks.harness import OURS, Row, async_rate, data_folder, photos, rate, url
from benchmarks.rows.shards import augmentation, thumbnail

FILES, BATCH, GROUP_ROWS = 8, 64, 100
PER_FILE = {"photos": 1000, "thumbs": 10_000}


def import_datasets():
    """Offline in this contender's process alone, since another row downloads a model."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    return datasets


def paths(kind):
    return [str(data_folder("parquet") / f"{kind}-{number}.parquet") for number in range(FILES)]


def write_files(kind):
    """`datasets` writes them, in row groups of 100 as on the Hub. No two cells are the same."""
    if all(map(os.path.exists, paths(kind))):
        return
    datasets = import_datasets()
    names = datasets.ClassLabel(names=[f"class {number}" for number in range(FILES)])
    features = datasets.Features({"image": datasets.Image(), "label": names})
    files = [p.read_bytes() if kind == "photos" else thumbnail(p) for p in photos()[:250]]
    cells = (
        {"bytes": b"%s%d" % (f, n), "path": None} for n, f in enumerate(itertools.cycle(files))
    )
    for label, path in enumerate(paths(kind)):
        if not os.path.exists(path):
            images = list(itertools.islice(cells, PER_FILE[kind]))
            table = {"image": images, "label": [label] * len(images)}
            datasets.Dataset.from_dict(table, features).to_parquet(path, batch_size=GROUP_ROWS)


def ours(kind, latency=None):
    from asyncloader import DataLoader, TableDataset, transforms
    from asyncloader import fields as F

    def make():
        files = [path if latency is None else url(path, latency) for path in paths(kind)]
        transform = augmentation(transforms) if kind == "photos" else None
        dataset = TableDataset(files, (F.Image("image"), F.Label("label")), transform)
        return DataLoader(dataset, BATCH, shuffle=True)

    return make


def theirs(kind, streaming, workers_per_cpu):
    """The cells are left as bytes for torchvision's decoder, which is quicker than its own."""
    from torch.utils.data import DataLoader

    datasets = import_datasets()
    from asyncloader.runtime.cpus import usable_cpus
    from benchmarks.rows.images import Job, peer_decoder

    decode = peer_decoder(Job("photos" if kind == "photos" else "32-pixels"))

    def transform(rows):
        images = [decode(cell["bytes"]) for cell in rows["image"]]
        return {"image": images, "label": rows["label"]}

    def make(cache=None):
        dataset = datasets.load_dataset(
            "parquet",
            data_files=paths(kind),
            split="train",
            streaming=streaming,
            cache_dir=cache or str(data_folder("parquet-converted")),
        )
        dataset = dataset.cast_column("image", datasets.Image(decode=False))
        workers = min(workers_per_cpu * usable_cpus(), FILES if streaming else 1024)
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        if not streaming:
            return DataLoader(dataset.with_transform(transform), BATCH, shuffle=True, **options)
        return DataLoader(
            dataset.shuffle(), BATCH, collate_fn=partial(collate, transform), **options
        )

    return make


def collate(transform, rows):
    from torch.utils.data import default_collate

    columns = transform({name: [row[name] for row in rows] for name in rows[0]})
    return {name: default_collate(values) for name, values in columns.items()}


def our_rate(*job):
    return async_rate(ours(*job)())


def their_rate(*job):
    return rate(theirs(*job)(), lambda batch: len(batch["label"]))


def first_batch(with_imports, contender, *job, converts=False):
    """Ours imports numba for its first sample, so that counts even without `with_imports`."""
    started = time.perf_counter()
    make = contender(*job)
    with tempfile.TemporaryDirectory(dir=data_folder("parquet")) as empty:
        started = started if with_imports else time.perf_counter()
        next(iter(make(empty) if converts else make()))
        return (time.perf_counter() - started) * 1000


def first_batch_row(name, what, with_imports):
    timed = partial(first_batch, with_imports)
    contenders = {
        OURS: partial(timed, ours, "photos"),
        "datasets, converting": partial(timed, theirs, "photos", False, 0, converts=True),
        "datasets, streaming": partial(timed, theirs, "photos", True, 0),
    }
    return Row(name, what, contenders, "ms", True, partial(write_files, "photos"))


def rate_row(name, what, kind):
    peers = {
        "datasets, converted, two workers per CPU": (False, 2),
        "datasets, streaming": (True, 1),
    }
    contenders = {peer: partial(their_rate, kind, *how) for peer, how in peers.items()}
    contenders = {OURS: partial(our_rate, kind), **contenders}
    return Row(name, what, contenders, prepare=partial(write_files, kind))


ROWS = [
    rate_row("parquet-photos", "Photos inside Parquet, shuffled, cropped and normalised", "photos"),
    rate_row("parquet-thumbs", "64-pixel JPEGs inside Parquet, shuffled", "thumbs"),
    Row(
        "parquet-photos-remote",
        "Photos inside Parquet over HTTP, 30 ms a request",
        {OURS: partial(our_rate, "photos", 0.03)},
        prepare=partial(write_files, "photos"),
    ),
    first_batch_row(
        "parquet-first-batch", "From 8,000 photos inside Parquet to a first shuffled batch", False
    ),
    first_batch_row("parquet-start", "The same with the libraries' imports", True),
]
