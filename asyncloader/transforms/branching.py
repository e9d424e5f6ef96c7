"""What the transforms that hold other transforms have in common."""

from collections.abc import Sequence
from typing import Any

from asyncloader.transforms.base import SampleTransform, is_ours
from asyncloader.transforms.compose import Step, check_step, flatten


class Branching(SampleTransform):
    """It runs some of its branches, and counts as this package's if all their steps do."""

    def __init__(self, transforms: Sequence[Step]) -> None:
        if callable(transforms) and not hasattr(transforms, "__iter__"):
            raise TypeError(f"{type(self).__name__} takes a list of transforms, not {transforms!r}")
        self.transforms = list(transforms)
        if not self.transforms:
            raise ValueError(f"{type(self).__name__} needs at least one transform")
        for step in self.transforms:
            check_step(step)

    def _branches(self) -> list[list[Step]]:
        return [[transform] for transform in self.transforms]

    def _steps(self) -> list[Any]:
        return steps_of(self.transforms)

    def _is_ours(self) -> bool:
        return super()._is_ours() and all(map(is_ours, self._steps()))

    def _rescalings(self) -> Sequence[Any]:
        branches = map(steps_of, self._branches())
        firsts = [steps[0]._rescalings() if steps else () for steps in branches]
        return [step for steps in firsts for step in steps] if all(firsts) else ()

    @property
    def _moves_channels(self) -> bool:  # type: ignore[override]
        return any(step._moves_channels for step in self._steps())


def steps_of(transforms: Sequence[Step]) -> list[Any]:
    return [step for step, _ in flatten(transforms)]
