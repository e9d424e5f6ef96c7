"""Choosing at random which transforms to apply."""

import bisect
import inspect
import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.sample import get_rng
from asyncloader.transforms.arguments import probability
from asyncloader.transforms.base import is_ours
from asyncloader.transforms.branching import Branching, steps_of
from asyncloader.transforms.compose import Compose, Step
from asyncloader.transforms.sample import Sample


class _OneBranch(Branching):
    _draws = True

    @abstractmethod
    def _choose(self, rng: np.random.Generator) -> Sequence[Step]: ...

    def __call__(self, *inputs: Any) -> Any:
        steps = self._steps()
        if all(map(is_ours, steps)):
            return super().__call__(*inputs)
        result = Compose(self._choose(get_rng()))(*inputs)
        if any(map(is_async, steps)) and not inspect.isawaitable(result):
            return _ready(result)  # a caller who awaits cannot know what was drawn
        return result

    def _run(self, sample: Sample) -> None:
        for step in steps_of(self._choose(get_rng())):
            step._run(sample)


async def _ready(result: Any) -> Any:
    return result


class RandomApply(_OneBranch):
    """At random, apply all of several transforms in turn, or none of them.

    Args:
        transforms: Any callables, as in `Compose`.
        p: The probability of applying them.
    """

    def __init__(self, transforms: Sequence[Step], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = probability(p)

    def _branches(self) -> list[list[Step]]:
        return [self.transforms, []]

    def _choose(self, rng: np.random.Generator) -> Sequence[Step]:
        return self.transforms if rng.random() < self.p else ()


class RandomChoice(_OneBranch):
    """Apply one of several transforms, chosen at random.

    Args:
        transforms: Any callables, as in `Compose`.
        p: A weight for each; by default, they are equally likely.
    """

    def __init__(self, transforms: Sequence[Step], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        count = len(self.transforms)
        weights = [1.0] * count if p is None else p
        if np.shape(weights) != (count,) or min(weights) < 0 or not 0 < sum(weights) < math.inf:
            raise ValueError(f"p must be {count} weights of at least 0, not all 0, not {p!r}")
        self.p = [weight / sum(weights) for weight in weights]

    def _choose(self, rng: np.random.Generator) -> Sequence[Step]:
        ends = list(itertools.accumulate(self.p))
        return [self.transforms[bisect.bisect(ends, rng.random() * ends[-1], hi=len(ends) - 1)]]
