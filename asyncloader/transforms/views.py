"""Several views of one sample."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from asyncloader.collate.tensors import is_tensor
from asyncloader.runtime.awaitables import Unawaited
from asyncloader.transforms.base import SampleTransform, as_one_value, is_ours
from asyncloader.transforms.compose import Chain, Step, check_step, flatten
from asyncloader.transforms.paths import replaced, walk
from asyncloader.transforms.sample import Sample


class Views(SampleTransform):
    """A tuple of each transform's result for the same input. Each draws for itself."""

    def __init__(self, transforms: Sequence[Step]) -> None:
        self.transforms = list(transforms)
        if not self.transforms:
            raise ValueError("Views needs at least one transform")
        for step in self.transforms:
            check_step(step)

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
        for view, steps in zip(views, self._branches(), strict=True):
            for step in steps:
                step._run(view)
        sample.become_tuple(views)

    def _branches(self) -> list[list[Any]]:
        return [[step for step, _ in flatten([transform])] for transform in self.transforms]

    def _steps(self) -> list[Any]:
        return [step for steps in self._branches() for step in steps]

    def _is_ours(self) -> bool:
        return super()._is_ours() and all(map(is_ours, self._steps()))

    def _rescalings(self) -> Sequence[Any]:
        firsts = [steps[0]._rescalings() if steps else () for steps in self._branches()]
        return [step for steps in firsts for step in steps] if all(firsts) else ()

    @property
    def _moves_channels(self) -> bool:  # type: ignore[override]
        return any(step._moves_channels for step in self._steps())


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
