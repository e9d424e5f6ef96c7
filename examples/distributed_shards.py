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

    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loaders"][rank])

    def save():
        loaders = [None] * distributed.get_world_size()  # each rank has its own place in a stream
        distributed.all_gather_object(loaders, loader.state_dict())
        if rank == 0:
            unfinished = options.checkpoint.with_suffix(".partial")
            states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({"loaders": loaders, **states}, unfinished)
            unfinished.replace(options.checkpoint)

    for epoch in loader.epochs(options.epochs):
        async for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        save()
        if rank == 0:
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
