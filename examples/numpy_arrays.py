"""A linear model on numpy arrays, with a held-out split."""

import asyncio

import numpy as np

from asyncloader import DataLoader, TensorDataset, random_split


async def main():
    features = np.random.default_rng(0).normal(size=(1000, 3))
    dataset = TensorDataset(features, features @ [2.0, -1.0, 0.5])
    train, held_out = random_split(dataset, [0.8, 0.2], seed=0)

    weights = np.zeros(3)
    loader = DataLoader(train, batch_size=32, shuffle=True, seed=0)
    for _ in range(5):
        async for x, y in loader:
            weights -= 0.1 * x.T @ (x @ weights - y) / len(y)

    errors = [np.abs(x @ weights - y) async for x, y in DataLoader(held_out, batch_size=64)]
    print(f"weights {weights.round(2)}, held-out error {np.concatenate(errors).mean():.3f}")


asyncio.run(main())
