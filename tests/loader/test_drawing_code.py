"""Which functions name a global generator, and so are seeded before they are seen to draw."""

import asyncio
import functools
import random
import time
from random import shuffle

import numpy as np
import pytest

from asyncloader import decode_image, get_rng, read_bytes
from asyncloader import transforms as T
from asyncloader.engine.drawing_code import may_draw


def imports_it():
    import numpy.random as generator

    return generator.rand()


def imports_a_function():
    from random import choice

    return choice([1])


class Base:
    def __init__(self, generator):
        self.generator = generator

    def __call__(self):
        return self.generator.random()


class Derived(Base):
    def __call__(self):
        return super().__call__()


class DrawsOnlyWhenMade:
    def __init__(self):
        self.seed = random.random()

    def __call__(self, other):
        return isinstance(other, DrawsOnlyWhenMade) and self(None)


def retries_with_jitter(read):
    for _ in range(3):
        if data := read():
            return data
        time.sleep(random.random() * 0.1)
    raise OSError


async def works_out_its_delay(read):
    delay = 0.1
    while not (data := await read()):
        jitter = random.uniform(0, delay)
        delay = min(delay + jitter, 5)
        await asyncio.sleep(delay)
    return data


def tries_another_on_failure(read, index):
    try:
        return read(index)
    except OSError:
        return read(random.randrange(10))


async def retries_and_then_draws(read):
    async for data in read():
        await asyncio.sleep(random.random())
        if data:
            return data
    return np.random.rand()


@pytest.mark.parametrize(
    "function",
    [
        random.random,
        retries_and_then_draws,
        lambda: shuffle([]),
        lambda: [np.random.rand() for _ in "ab"],
        lambda: np.random.seed(1),
        imports_it,
        functools.partial(map, functools.cache(imports_a_function)),
        Base(np.random),
        Derived(random),
    ],
)
def test_what_may_draw(function):
    assert may_draw(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda: np.zeros(1) + get_rng().random(),
        lambda: np.random.default_rng(0).random() + random.Random(0).random(),
        lambda uri: decode_image(read_bytes(uri)),
        Derived(random.Random()),
        DrawsOnlyWhenMade(),
        retries_with_jitter,
        works_out_its_delay,
        tries_another_on_failure,
        T.Compose([T.RandomResizedCrop(8), T.RandomHorizontalFlip(), abs]),
    ],
)
def test_what_keeps_running_freely(function):
    assert not may_draw(function)


@pytest.mark.full
def test_torch_and_torchvision():
    import torch
    from torchvision.transforms import v2

    own, crop = torch.Generator(), v2.RandomCrop(4)
    assert may_draw(lambda: torch.rand(1))
    assert may_draw(lambda: torch.empty(1).uniform_())
    assert may_draw(lambda image: crop(image) if image.shape[-1] > 4 else image)
    assert not may_draw(lambda: torch.rand(1, generator=own))
    assert not may_draw(v2.Compose([v2.Resize(4), v2.CenterCrop(2), v2.Normalize([0], [1])]))
