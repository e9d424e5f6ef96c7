"""Chains of transforms."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from asyncloader.runtime.awaitables import Unawaited
from asyncloader.runtime.threads import cpu_pool
from asyncloader.transforms.base import Transform, canvas_for
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.kinds import from_canvas
from asyncloader.transforms.torchvision_inputs import input_converter

Step = Callable[[Any], Any]


class Compose:
    """Apply callables in turn. If one is async, so is the call: await its result."""

    def __init__(self, transforms: Sequence[Step]) -> None:
        self.transforms = list(transforms)
        for step in self.transforms:
            check_step(step)

    def __call__(self, image: Any) -> Any:
        return Chain(self.transforms).run(image)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.transforms!r})"


def check_step(step: Any) -> None:
    if not callable(step):
        advice = "; put a list of them in a Compose" if isinstance(step, list | tuple) else ""
        raise TypeError(f"transforms are callables, not {step!r}{advice}")
    if isinstance(step, type) and issubclass(step, Transform):
        raise TypeError(f"transforms are instances: write {step.__name__}(...)")


class Chain:
    """Steps made ready to run: consecutive ones of this package share a canvas."""

    def __init__(self, steps: Sequence[Step]) -> None:
        steps = list(_flatten(steps))
        self.stages: list[list[Transform] | Step] = []
        self.lends_pillow = False
        for position, step in enumerate(steps):
            # A subclass with a __call__ of its own is called like any other callable.
            if isinstance(step, Transform) and type(step).__call__ is Transform.__call__:
                if self.stages and isinstance(self.stages[-1], list):
                    self.stages[-1].append(step)
                else:
                    self.stages.append([step])
                continue
            if convert := input_converter(steps[position:]):
                self.stages.append(convert)
                self.lends_pillow = True
            self.stages.append(step)

    def run(self, value: Any) -> Any:
        """The result, or a coroutine for it. `value` may be a canvas, if our steps are next."""
        as_array = self.lends_pillow and not isinstance(value, Image.Image)
        value, position = self._advance(value, 0, as_array)
        return value if position is None else self._resume(value, position, as_array)

    def _advance(self, value: Any, start: int, as_array: bool) -> tuple[Any, int | None]:
        """Run to the end, or to an awaitable, which comes back with the stage to go on from."""
        for position in range(start, len(self.stages)):
            stage = self.stages[position]
            if isinstance(stage, list):
                canvas = value if isinstance(value, Canvas) else canvas_for(stage, value)
                for step in stage:
                    step._apply(canvas)
                value = canvas.result() if canvas is value else from_canvas(canvas, value)
            elif inspect.isawaitable(value := stage(value)):
                return Unawaited(value), position + 1
        if as_array and isinstance(value, Image.Image):
            value = np.atleast_3d(np.array(value))
        return value, None

    async def _resume(self, value: Any, position: int | None, as_array: bool) -> Any:
        while position is not None:
            value = await value.awaitable
            if position == len(self.stages) and not as_array:
                break
            value, position = await cpu_pool.run(self._advance, value, position, as_array)
        return value


def _flatten(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Compose) and type(step).__call__ is Compose.__call__:
            yield from _flatten(step.transforms)
        else:
            yield step
