"""Train on several ranks, stop at any step, and resume on any number of them. Needs torch.

torchrun --nproc-per-node 2 examples/distributed_training.py train.csv images --stop-after 100
torchrun --nproc-per-node 3 examples/distributed_training.py train.csv images
"""

import argparse
import asyncio
from pathlib import Path

import torch
from torch import distributed, nn

from asyncloader import CsvImageDataset, DataLoader, DistributedSampler
from asyncloader import transforms as T


async def train(options):
    augment = T.Compose([T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.ToTensor()])
    dataset = CsvImageDataset(options.index, options.images, augment)
    loader = DataLoader(
        dataset,
        options.batch_size,
        sampler=DistributedSampler(dataset),
        num_workers=options.workers,
        output="torch",
    )
    network = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 16 * 16, len(dataset.classes))),
    )
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters())
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    def save():
        if distributed.get_rank() == 0:  # one rank's loader state serves for all
            unfinished = options.checkpoint.with_suffix(".partial")
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save(states, unfinished)
            unfinished.replace(options.checkpoint)

    steps = 0
    for epoch in loader.epochs(options.epochs):  # those that are left
        async for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps += 1
            if steps == options.stop_after:
                save()
                return
        save()
        if distributed.get_rank() == 0:
            print(f"epoch {epoch} done, after {steps} steps of this run")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("index", help="a CSV file of image paths and labels")
    parser.add_argument("images", help="the folder or URL that those paths start from")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--stop-after", type=int, help="save and stop after this many steps")
    options = parser.parse_args()
    distributed.init_process_group("gloo")
    try:
        asyncio.run(train(options))
    finally:
        distributed.destroy_process_group()
