"""Several views of one sample."""

import inspect
from typing import Any

import numpy as np
from PIL import Image

from asyncloader.collate.tensors import is_tensor
from asyncloader.runtime.awaitables import Unawaited
from asyncloader.transforms.base import as_one_value, is_ours
from asyncloader.transforms.branching import Branching, steps_of
from asyncloader.transforms.compose import Chain
from asyncloader.transforms.paths import replaced, walk
from asyncloader.transforms.sample import Sample


class Views(Branching):
    """Apply several transforms to the same input, and return a tuple of their results.

    Args:
        transforms: One for each view. Each makes its own random choices.
    """

    def __call__(self, *inputs: Any) -> Any:
        if all(map(is_ours, self._steps())):
            return super().__call__(*inputs)
        value, unpack = as_one_value(inputs), len(inputs) > 1
        # Users' steps may write to their input.
        views = [Chain([step], unpack=unpack).run(_copied(value)) for step in self.transforms]
        if any(map(inspect.isawaitable, views)):
            return _awaited([Unawaited(view) for view in views])
        return tuple(views)

    def _run(self, sample: Sample) -> None:
        views = [sample.copy() for _ in self.transforms]
        for view, branch in zip(views, self._branches(), strict=True):
            for step in steps_of(branch):
                step._run(view)
        sample.become_tuple(views)


def _copied(sample: Any) -> Any:
    return replaced(
        sample,
        {
            path: value.clone() if is_tensor(value) else value.copy()
            for path, value in walk(sample)
            if isinstance(value, np.ndarray | Image.Image) or is_tensor(value)
        },
    )


async def _awaited(views: list[Unawaited]) -> tuple[Any, ...]:
    held = [view.awaitable for view in views]
    return tuple([await view if inspect.isawaitable(view) else view for view in held])
