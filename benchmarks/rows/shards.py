"""TarDataset beside webdataset and DALI on the same shards, and LitData on its own."""

import functools
import io
import itertools

from benchmarks.harness import (
    CPUS,
    MEAN,
    OURS,
    STD,
    Row,
    async_rate,
    data_folder,
    photos,
    rate,
    url,
)
from benchmarks.rows import tables
from benchmarks.rows.images import PHOTOS, TINY, peer_decoder

SHARDS = 8
BATCH = 64
PER_SHARD = {"photos": 250, "thumbs": 2500}
REPEATS = 8  # an epoch lists every shard this often, so that starting one does not dominate


def thumbnail(path):
    from PIL import Image

    file = io.BytesIO()
    Image.open(path).convert("RGB").resize((64, 64)).save(file, "JPEG", quality=90)
    return file.getvalue()


def shard_paths(kind, suffix):
    return [data_folder("shards") / f"{kind}-{number}.{suffix}" for number in range(SHARDS)]


def files(kind):
    paths = photos()[:250]
    return itertools.cycle(p.read_bytes() if kind == "photos" else thumbnail(p) for p in paths)


def write_shards(kind, suffix):
    if not (data_folder(f"chunks-{kind}") / "index.json").exists():
        from benchmarks.peers import chunks

        samples = zip(files(kind), range(PER_SHARD[kind] * SHARDS * 4), strict=False)
        chunks.write(data_folder(f"chunks-{kind}"), samples)
    if missing := [path for path in shard_paths(kind, suffix) if not path.exists()]:
        import webdataset

        samples = enumerate(files(kind))
        for path in missing:
            with webdataset.TarWriter(str(path)) as writer:
                for number, file in itertools.islice(samples, PER_SHARD[kind]):
                    writer.write({"__key__": f"{number:07}", "jpg": file, "cls": number % 1000})


def locations(kind, suffix, latency):
    paths = shard_paths(kind, suffix) * REPEATS
    return [str(path) if latency is None else url(path, latency) for path in paths]


def augmentation(T, side=224):
    steps = [T.RandomResizedCrop(side), T.RandomHorizontalFlip(), T.ToTensor()]
    return T.Compose([*steps, T.Normalize(MEAN, STD)])


def ours(kind, suffix, latency):
    from asyncloader import DataLoader, TarDataset, transforms

    transform = augmentation(transforms) if kind == "photos" else None
    return async_rate(DataLoader(TarDataset(locations(kind, suffix, latency), transform), BATCH))


def decoder(kind):
    return peer_decoder(PHOTOS if kind == "photos" else TINY)


def with_webdataset(kind, suffix, latency):
    import torch
    import webdataset

    shards = webdataset.WebDataset(locations(kind, suffix, latency), shardshuffle=100)
    samples = shards.shuffle(1000).to_tuple("jpg", "cls").map_tuple(decoder(kind), int)
    workers = min(2 * CPUS, SHARDS * REPEATS)
    return rate(
        torch.utils.data.DataLoader(samples, BATCH, num_workers=workers, persistent_workers=True)
    )


def with_datasets(kind, suffix, latency):
    import torch

    from benchmarks.rows.parquet import import_datasets

    datasets, decode = import_datasets(), decoder(kind)
    paths = list(map(str, shard_paths(kind, suffix)))
    samples = datasets.load_dataset("webdataset", data_files=paths, split="train", streaming=True)
    samples = samples.cast_column("jpg", datasets.Image(decode=False)).shuffle().repeat(REPEATS)

    def collate(rows):
        pairs = [(decode(row["jpg"]["bytes"]), row["cls"]) for row in rows]
        return torch.utils.data.default_collate(pairs)

    return rate(torch.utils.data.DataLoader(samples, BATCH, num_workers=CPUS, collate_fn=collate))


def with_litdata(kind, suffix, latency):
    from benchmarks.peers import chunks

    folder = data_folder(f"chunks-{kind}")
    return rate(chunks.loader(folder, BATCH, decoder(kind), threads=kind == "photos"))


def with_dali(kind, suffix, latency):
    """Its labels stay the bytes of their files."""
    from benchmarks.peers import dali

    def graph():
        paths = locations(kind, suffix, latency)
        data, label = dali.fn.readers.webdataset(
            paths=paths, ext=["jpg", "cls"], random_shuffle=True
        )
        return dali.augmented(data) if kind == "photos" else dali.decoded(data), label

    return rate(dali.batches(graph, BATCH))


def write_masks():
    """The photos and masks of the row `table-masks`."""
    import webdataset

    tables.prepare()
    for path in (path for path in shard_paths("masks", "tar") if not path.exists()):
        with webdataset.TarWriter(str(path)) as writer:
            for photo in photos()[: PER_SHARD["photos"]]:
                mask = tables.file(f"{photo.stem}.png").read_bytes()
                writer.write({"__key__": photo.stem, "jpg": photo.read_bytes(), "seg.png": mask})


def our_masks():
    from asyncloader import DataLoader, TarDataset, fields, transforms

    declared = fields.Image("jpg"), fields.Mask("seg.png", frame="upright")
    transform = augmentation(transforms, tables.SIDE)
    dataset = TarDataset(locations("masks", "tar", None), transform, fields=declared)
    return async_rate(DataLoader(dataset, tables.BATCH))


def masks_with_webdataset():
    import torch
    import webdataset

    from benchmarks.peers.opencv import compose, crop_and_flip, cv2, decode

    transform = compose(*crop_and_flip(tables.SIDE))

    def load(files):
        sample = transform(image=decode(files[0]), mask=decode(files[1], cv2.IMREAD_UNCHANGED))
        return sample["image"], sample["mask"]

    shards = webdataset.WebDataset(locations("masks", "tar", None), shardshuffle=100)
    samples = shards.shuffle(1000).to_tuple("jpg", "seg.png").map(load)
    return rate(torch.utils.data.DataLoader(samples, tables.BATCH, num_workers=CPUS))


def masks_with_dali():
    from benchmarks.peers import dali

    def graph():
        paths = locations("masks", "tar", None)
        files = dali.fn.readers.webdataset(paths=paths, ext=["jpg", "seg.png"], random_shuffle=True)
        return dali.with_mask(*files, tables.SIDE)

    return rate(dali.batches(graph, tables.BATCH))


def row(name, what, kind, suffix="tar", latency=None):
    contenders = {OURS: ours, "webdataset": with_webdataset}
    if suffix == "tar" and latency is None:  # they read neither gzipped shards nor plain HTTP
        contenders |= {"DALI": with_dali, "LitData": with_litdata, "datasets": with_datasets}
    contenders = {n: functools.partial(run, kind, suffix, latency) for n, run in contenders.items()}
    return Row(name, what, contenders, prepare=functools.partial(write_shards, kind, suffix))


ROWS = [
    row("shards-photos", "Photos from local tar shards, cropped and normalised", "photos"),
    row("shards-photos-gzip", "`shards-photos` from gzipped shards", "photos", "tar.gz"),
    row(
        "shards-photos-remote", "`shards-photos` over HTTP, 30 ms a request", "photos", latency=0.03
    ),
    row("shards-thumbs", "64-pixel JPEGs from local tar shards", "thumbs"),
    Row(
        "shards-masks",
        f"Photos with a PNG mask each from tar shards: crop to {tables.SIDE}, flip, normalise",
        {OURS: our_masks, "webdataset": masks_with_webdataset, "DALI": masks_with_dali},
        prepare=write_masks,
    ),
]
