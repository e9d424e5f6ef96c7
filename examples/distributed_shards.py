"""Train on tar shards with several ranks, which keep in step whatever their sizes. Needs torch.

torchrun --nproc-per-node 2 examples/distributed_shards.py "train-{000..146}.tar" --samples 1281167
"""

import argparse
import asyncio
from pathlib import Path

import torch
from torch import distributed, nn

from asyncloader import DataLoader, TarDataset
from asyncloader import transforms as T


async def train(options):
    rank = distributed.get_rank()
    augment = T.Compose([T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.ToTensor()])
    share = TarDataset(options.shards, augment).shard(epoch_size=options.samples)
    loader = DataLoader(share, options.batch_size, output="torch")
    network = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 16 * 16, options.classes)),
    )
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters())

    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint).items():
            parts[name].load_state_dict(state)

    for epoch in loader.epochs(options.epochs):
        async for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if rank == 0:  # between two epochs, one rank's state fits any number of ranks
            unfinished = options.checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
            unfinished.replace(options.checkpoint)
            print(f"epoch {epoch} done, in {len(loader)} steps")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shards", help="a path or URL, with braces or a glob")
    parser.add_argument("--samples", type=int, required=True, help="how many the shards hold")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32)
    options = parser.parse_args()
    distributed.init_process_group("gloo")
    try:
        asyncio.run(train(options))
    finally:
        distributed.destroy_process_group()
