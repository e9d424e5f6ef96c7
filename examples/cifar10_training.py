"""Train a small network on CIFAR-10: python examples/cifar10_training.py [FOLDER]. Needs torch."""

import asyncio
import sys

import torch
from torch import nn

from asyncloader import CIFAR10, DataLoader
from asyncloader import transforms as T


async def main(root="data", epochs=3):
    normalise = [T.ToTensor(), T.Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26))]
    augment = T.Compose([T.RandomHorizontalFlip(), *normalise])
    train = await CIFAR10.open(root, transform=augment, download=True)
    test = await CIFAR10.open(root, train=False, transform=T.Compose(normalise))
    train_loader = DataLoader(train, batch_size=64, shuffle=True, seed=0, output="torch")
    test_loader = DataLoader(test, batch_size=256, output="torch")

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64 * 8 * 8, len(train.classes))),
    )
    optimizer = torch.optim.Adam(model.parameters())

    for epoch in range(epochs):
        total_loss = 0.0
        async for images, labels in train_loader:  # loading goes on while the step blocks
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.item() * len(labels)

        correct = 0
        async for images, labels in test_loader:
            with torch.no_grad():
                correct += (model(images).argmax(1) == labels).sum().item()
        loss, accuracy = total_loss / len(train), correct / len(test)
        print(f"epoch {epoch}: loss {loss:.3f}, test accuracy {accuracy:.1%}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:2]))
