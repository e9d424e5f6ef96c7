"""Mixed and repeated streams, beside webdataset under torch's DataLoader, and Grain."""

import functools

from benchmarks.harness import OURS, Row, async_rate, rate
from benchmarks.rows import shards

BATCH = 256
LENGTH = 100_000
WEIGHTS = [0.6, 0.3, 0.1]


class Pairs:
    def __iter__(self):
        return ((number, number) for number in range(LENGTH))


def ours(mixes):
    from asyncloader import DataLoader, IterableDataset

    streams = [IterableDataset.from_iterable(Pairs()).repeat() for _ in WEIGHTS]
    return rate(DataLoader(IterableDataset.mix(streams, WEIGHTS) if mixes else streams[0], BATCH))


def with_webdataset(mixes):
    import torch
    import webdataset

    streams = [webdataset.DataPipeline(Pairs().__iter__).repeat() for _ in WEIGHTS]
    stream = webdataset.RandomMix(streams, WEIGHTS) if mixes else streams[0]
    return rate(torch.utils.data.DataLoader(stream, BATCH))


def with_grain(mixes):
    import grain

    class Iterator(grain.DatasetIterator):
        def __init__(self):
            super().__init__()
            self.pairs = iter(Pairs())

        def __next__(self):
            return next(self.pairs)

        def get_state(self):
            return {}

        def set_state(self, state):
            self.pairs = iter(Pairs())

    class Stream(grain.IterDataset):
        def __iter__(self):
            return Iterator()

    streams = [grain.experimental.RepeatIterDataset(Stream()) for _ in WEIGHTS]
    return rate((grain.IterDataset.mix(streams, WEIGHTS) if mixes else streams[0]).batch(BATCH))


def shard_sets():
    paths = list(map(str, shards.shard_paths("thumbs", "tar")))
    return paths[:4], paths[4:6], paths[6:]


def our_shards():
    from asyncloader import DataLoader, IterableDataset, TarDataset

    streams = [TarDataset(paths).repeat() for paths in shard_sets()]
    return async_rate(DataLoader(IterableDataset.mix(streams, WEIGHTS), shards.BATCH))


def their_shards():
    import torch
    import webdataset

    from asyncloader.runtime.cpus import usable_cpus

    sets = [webdataset.WebDataset(paths, resampled=True) for paths in shard_sets()]
    streams = [each.shuffle(1000).decode("rgb8").to_tuple("jpg", "cls") for each in sets]
    mixed = webdataset.RandomMix(streams, WEIGHTS)
    return rate(torch.utils.data.DataLoader(mixed, shards.BATCH, num_workers=usable_cpus()))


def contenders(mixes):
    named = {OURS: ours, "webdataset": with_webdataset, "Grain": with_grain}
    return {name: functools.partial(function, mixes) for name, function in named.items()}


ROWS = [
    Row("stream-repeat", "A plain stream of pairs, repeated without end", contenders(False)),
    Row("stream-mix", "Three such streams, mixed by weight", contenders(True)),
    Row(
        "stream-mix-shards",
        "Three repeated sets of shards of 64-pixel JPEGs, mixed by weight",
        {OURS: our_shards, "webdataset, a worker per CPU": their_shards},
        prepare=functools.partial(shards.write_shards, "thumbs", "tar"),
    ),
]
