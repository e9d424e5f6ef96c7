"""Which functions name a global generator, and so are seeded before they are seen to draw."""

import functools
import random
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


@pytest.mark.parametrize(
    "function",
    [
        random.random,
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
