"""`asyncloader bench`: how fast the data loads for training, and what holds it back."""

import dataclasses
import json
from argparse import Namespace
from time import perf_counter
from typing import Any

from tqdm import tqdm

from asyncloader import DataLoader, RandomSampler, transforms
from asyncloader.cli.arguments import as_flags
from asyncloader.cli.shards import Shards
from asyncloader.cli.source import open_source
from asyncloader.cli.text import counted, printable
from asyncloader.loader.stats import LoaderStats
from asyncloader.runtime.timing import duration
from asyncloader.samplers.blocks import MIXED_BYTES, blocks_of

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_ENDLESS = 1 << 40


def run(options: Namespace) -> int:
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(options.size),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(_IMAGENET_MEAN, _IMAGENET_STD),
        ]
    )
    source = open_source(options, transform=transform, cache=options.cache)
    # Statistics cover one epoch, so the passes over a small dataset are joined into one.
    if isinstance(source, Shards):
        dataset: Any = source.dataset(transform).repeat()
        sampler, size = None, counted(len(source.uris), "shard")
    else:
        dataset, blocks = source.dataset, blocks_of(source.dataset)
        draws = None if blocks and blocks.sizes.sum() > MIXED_BYTES else _ENDLESS
        sampler, size = RandomSampler(dataset, num_samples=draws), counted(len(source), "sample")
    loader: DataLoader[object] = DataLoader(
        dataset,
        options.batch_size,
        sampler=sampler,
        num_workers=options.num_workers,
        persistent_workers=options.num_workers > 0,
        concurrency=options.concurrency,
        on_error="skip",
    )
    with loader:
        started = perf_counter()
        next(iter(loader))
        first_batch = perf_counter() - started
        stats = _measure(loader, options.seconds)
    if options.json:
        print(json.dumps({"first_batch_seconds": first_batch, **dataclasses.asdict(stats)}))
    else:
        print(f"{printable(source.name)}: {size}, first batch after {duration(first_batch)}")
        print(f"Shuffled, cropped to {options.size} px, flipped and normalised.\n")
        print(dataclasses.replace(stats, diagnosis=as_flags(stats.diagnosis)))
        if isinstance(source, Shards):
            print("Shards are read over and over; data too large for memory may load more slowly.")
        elif stats.samples > len(source):
            print("Files were read more than once; data too large for memory may load more slowly.")
        if stats.failures:
            print("Some samples failed and were skipped; `asyncloader check` lists them.")
    return 1 if stats.failures else 0


def _measure(loader: DataLoader[object], seconds: float) -> LoaderStats:
    started = perf_counter()
    form = "{percentage:3.0f}%|{bar}| {remaining} left"
    with tqdm(total=seconds, bar_format=form, disable=None, leave=False) as bar:
        for _ in loader:
            elapsed = perf_counter() - started
            if elapsed >= seconds:
                break
            bar.update(elapsed - bar.n)
    return loader.stats()
