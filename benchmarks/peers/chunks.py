"""LitData, which reads samples from chunks that were written beforehand."""

import torch
from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

from benchmarks.harness import CPUS


def write(folder, samples):
    chunks = Cache(str(folder), chunk_bytes="64MB")
    for number, sample in enumerate(samples):
        chunks[number] = sample
    chunks.done()
    chunks.merge()


def loader(folder, batch, load, threads=False):
    """Its worker processes are slower than torch's, and so is unpacking many samples at once."""
    torch.set_num_threads(1)
    dataset = StreamingDataset(
        str(folder), shuffle=True, batch_decode=0, transform=lambda s: (load(s[0]), s[1])
    )
    if threads:
        return StreamingDataLoader(dataset, batch_size=batch, num_workers=CPUS, backend="thread")
    return torch.utils.data.DataLoader(dataset, batch, num_workers=CPUS, persistent_workers=True)
