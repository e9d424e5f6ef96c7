"""Global generators in workers, by every way that a user's code can be reached."""

import asyncio
import random

import numpy as np
import pytest

from asyncloader import (
    CsvImageDataset,
    DataLoader,
    IterableDataset,
    StackDataset,
    TarDataset,
    TensorDataset,
)
from asyncloader import transforms as T
from asyncloader.workers.pickling import pack_dataset
from tests.support import sample_folder
from tests.support.workers import Applied, Awaited, column, draws, draws_between_waits, epoch


@pytest.fixture
def index(tmp_path):
    sample_folder.fill(tmp_path)
    return (tmp_path / "train.csv").rename(tmp_path / "images/train.csv")


def noise(_):
    return random.random() + np.random.rand()


async def noise_later(value):
    await asyncio.sleep(0)
    return noise(value)


class Overridden(CsvImageDataset):
    async def __getitem__(self, index):
        first = noise(None)
        value, _ = await super().__getitem__(index)
        return first + value + noise(None), value


class InBulk(Applied):
    def __getitems__(self, indices):
        return [(noise(index),) for index in indices]


DATASETS = {
    "transform": lambda index: CsvImageDataset(index, transform=noise),
    "after an async transform": lambda index: CsvImageDataset(
        index, transform=T.Compose([noise_later, lambda value: value + noise(None)])
    ),
    "override": lambda index: Overridden(index, transform=noise),
    "bulk": lambda index: InBulk(None),
    "stacked": lambda index: StackDataset(
        Applied(noise, len(images := CsvImageDataset(index, transform=noise))),
        Awaited(noise_later, len(images)),
        images,
    ),
    "stream": lambda index: (
        IterableDataset.from_iterable(range(24))
        .map(noise)
        .map(noise_later)
        .map(lambda value: (value + noise(None),))
    ),
}


@pytest.mark.parametrize("name", DATASETS)
async def test_draws_do_not_depend_on_the_workers(index, name):
    dataset, runs = DATASETS[name](index), []
    for workers, concurrency in (1, 1), (3, None), (2, 8):
        options = {"num_workers": workers, "concurrency": concurrency}
        loader = DataLoader(dataset, 4, seed=0, multiprocessing_context="fork", **options)
        runs.append([repr(batch[:2]) for batch in await epoch(loader)])
    assert runs[0] == runs[1] == runs[2]
    assert len(set(numbers := column(await epoch(loader)))) == len(numbers) > 4


async def test_suspending_changes_no_draw():
    async def at_once(index):
        return *draws(index), *draws(index)[1:]

    options = {"seed": 0, "num_workers": 1, "multiprocessing_context": "fork"}
    loaders = [DataLoader(Awaited(f), 4, **options) for f in (at_once, draws_between_waits)]
    assert await epoch(loaders[0]) == await epoch(loaders[1])


def test_only_users_code_pays_for_seeding(index):
    ours = T.Compose([T.RandomResizedCrop(8), T.ColorJitter(0.1), T.ToTensor()])
    for dataset in (
        CsvImageDataset(index, transform=ours),
        TarDataset("a.tar", ours)._recipe(fused=True),
        TensorDataset(np.arange(3)),
    ):
        assert not pack_dataset(dataset)[1].may_draw
    for transform in noise, np.random.permutation, random.choice, T.Compose([lambda x: x]):
        assert pack_dataset(CsvImageDataset(index, transform=transform))[1].may_draw


async def test_a_built_in_dataset_gives_what_it_gives_in_threads(index, workers):
    dataset = CsvImageDataset(index, transform=T.Compose([T.RandomResizedCrop(8), T.ToTensor()]))
    local = DataLoader(dataset, 4, shuffle=True, seed=0)
    async with DataLoader(dataset, 4, shuffle=True, seed=0, **workers()) as loader:
        assert await epoch(loader) == await epoch(local)
        assert loader.stats().bytes_per_second > 0


@pytest.mark.full
async def test_torchvision_transforms_resume_at_another_worker_count(index):
    from torchvision import transforms

    steps = [transforms.RandomResizedCrop(8), transforms.ColorJitter(0.5), transforms.ToTensor()]
    dataset = CsvImageDataset(index, transform=transforms.Compose(steps))
    async with DataLoader(dataset, 4, True, num_workers=3, multiprocessing_context="fork") as first:
        batches = aiter(first)
        await anext(batches)
        state, rest = first.state_dict(), await epoch(batches)
    async with DataLoader(dataset, 4, True, num_workers=1) as second:
        second.load_state_dict(state)
        assert await epoch(second) == rest


@pytest.mark.full
async def test_torch_is_seeded_and_limited_when_a_sample_first_imports_it():
    def load(index):
        import torch

        return torch.rand(()).item(), random.random(), torch.get_num_threads()

    async with DataLoader(Applied(load, 4), 2, num_workers=1) as loader:
        importing = await epoch(loader)
        loader.set_epoch(0)
        assert await epoch(loader) == importing
    assert (len(set(column(importing))), set(column(importing, 2))) == (4, {1})
