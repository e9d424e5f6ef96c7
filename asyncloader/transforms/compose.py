"""Chains of transforms."""

import functools
from collections.abc import Callable, Iterator, Sequence
from types import CoroutineType
from typing import Any

import numpy as np
from PIL import Image

from asyncloader.runtime import steps as loading
from asyncloader.runtime.awaitables import Unawaited
from asyncloader.runtime.reprs import brief
from asyncloader.transforms.albumentations_step import AlbumentationsStep, is_albumentations
from asyncloader.transforms.base import Run, SampleTransform, Transform, as_one_value, is_ours
from asyncloader.transforms.conversions import Conversions, Convert
from asyncloader.transforms.declared import DeclaredKinds, unmarked
from asyncloader.transforms.foreign import ForeignStep, on_only_image
from asyncloader.transforms.image_types import ImageType, check_image_type
from asyncloader.transforms.kinds import Kind
from asyncloader.transforms.paths import Path, replaced, value_at
from asyncloader.transforms.torchvision_steps import (
    OPAQUE,
    array_converter,
    begins_with_array,
    is_torchvisions,
    parts,
)

Step = Callable[..., Any]

Stage = tuple[Callable[[Any], Any], bool]
"""A function, and whether it runs a user's or another library's code."""


class Compose:
    """Apply several transforms in turn.

    Args:
        transforms: Any callables. If one is async, so is the call: await its result.
        image_type: What the first step that is not this package's gets its images as: `"numpy"`,
            `"pil"` or `"tensor"`. By default, torchvision's transforms get what they need, and
            others get arrays.
    """

    image_type: ImageType | None = None

    def __init__(self, transforms: Sequence[Step], *, image_type: ImageType | None = None) -> None:
        check_image_type(image_type)
        self.transforms = list(transforms)
        self.image_type = image_type
        for step in self.transforms:
            check_step(step)

    def __call__(self, *inputs: Any) -> Any:
        value = as_one_value(inputs)
        return Chain(
            self.transforms,
            self.image_type,
            unpack=len(inputs) > 1,
            undo=not isinstance(value, Image.Image),
        ).run(value)

    def __repr__(self) -> str:
        image_type = f", image_type={self.image_type!r}" if self.image_type else ""
        return f"{type(self).__name__}({brief(self.transforms)}{image_type})"


def check_step(step: Any) -> None:
    if not callable(step):
        advice = "; put a list of them in a Compose" if isinstance(step, list | tuple) else ""
        raise TypeError(f"transforms are callables, not {step!r}{advice}")
    if isinstance(step, type) and issubclass(step, SampleTransform):
        raise TypeError(f"transforms are instances: write {step.__name__}(...)")


class Chain:
    """Steps made ready to run, as stages: runs of our transforms, conversions and foreign steps.

    Args:
        steps: What to run.
        image_type: As for `Compose`.
        unpack: The value is a tuple of arguments for foreign steps.
        undo: What was converted for foreign steps ends as an array again.
        declared: The kinds of a dataset's values. With them, marked arrays end as plain ones.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        image_type: ImageType | None = None,
        *,
        unpack: bool = False,
        undo: bool = True,
        declared: DeclaredKinds | None = None,
    ) -> None:
        self.stages: list[Stage] = []
        self._unpack = unpack
        self._declared = declared
        self._conversions = Conversions(declared.keys_of(Kind.BOX_LABELS) if declared else ())
        self._converts = False
        self.only_wraps_floats = False
        """Whether all that follows the leading run is making a tensor of one image's floats."""
        flat = flatten(steps, image_type)
        run = None
        for position, (step, wanted) in enumerate(flat):
            if is_ours(step):
                run = run or self._add_run()
                run.steps.append(step)
                continue
            run = None
            if isinstance(step, Convert):
                self._add_convert(step, is_last=position == len(flat) - 1)
            elif is_albumentations(step):
                self._mark_again()
                labels = declared.keys_of(Kind.BOX_LABELS) if declared else None
                adapted = AlbumentationsStep(step, labels)
                self.stages.append((ForeignStep(adapted, self._conversions), True))
            elif _is_users_transform(step):
                self._mark_again()
                self.stages.append((ForeignStep(Run([step]), self._conversions), True))
            else:
                following = [step for step, _ in flat[position:] if not is_ours(step)]
                previous = flat[position - 1][0] if position else None
                follows_torchvision = isinstance(previous, Convert) or is_torchvisions(previous)
                self._add_foreign(following, wanted, follows_torchvision)
        if undo:
            self._add_ending()

    def _add_run(self) -> Run:
        self._mark_again()
        run = Run([], self._declared.keys_of(Kind.BOX_LABELS) if self._declared else ())
        self.stages.append((run, False))
        return run

    def _add_foreign(
        self, steps: Sequence[Step], image_type: ImageType | None, follows_torchvision: bool
    ) -> None:
        """Add `steps[0]`, after any conversion that it needs. The rest are those that follow."""
        step, conversions, unpack = steps[0], self._conversions, self._unpack
        if image_type:
            self._add_conversion(functools.partial(conversions.to_image_type, image_type))
        if is_torchvisions(step):
            first = next(parts(step))
            convert: Callable[[Any], Any] | None = None
            if not (image_type or follows_torchvision or begins_with_array(step)):
                convert = functools.partial(conversions.for_torchvision, array_converter(steps))
            if not first.takes_samples and first.name in (OPAQUE.name, "Lambda"):
                convert = convert and functools.partial(_if_array, convert)
            elif not first.takes_samples:
                step, unpack = functools.partial(on_only_image, first, step), False
            if convert:
                self._add_conversion(convert)
        self.stages.append((ForeignStep(step, conversions, unpack=unpack), True))

    def _add_convert(self, convert: Convert, is_last: bool) -> None:
        path = self._declared.only_image() if self._declared else ()
        if path is None or not is_last:
            self._add_conversion(functools.partial(self._conversions.for_torchvision, convert))
            return
        self.only_wraps_floats = convert.form.is_float
        if path:
            self._add_conversion(functools.partial(_at_path, path, convert))
        else:
            self.stages.append((convert, False))

    def _add_conversion(self, convert: Callable[[Any], Any]) -> None:
        self._mark_again()
        self.stages.append((convert, False))
        self._converts = True

    def _mark_again(self) -> None:
        if self._declared and self.stages and self.stages[-1][1]:
            self.stages.append((self._declared.mark_again, False))

    def _add_ending(self) -> None:
        if not (self._converts or any(foreign for _, foreign in self.stages)):
            return
        last = self.stages[-1][0]
        if isinstance(last, ForeignStep) and not self._converts:
            last.is_last = True
        else:
            self.stages.append((self._conversions.undo, False))
        if self._declared:
            self.stages.append((unmarked, False))

    def run(self, value: Any) -> Any:
        """The result, or a coroutine for it. This is for a call by hand: a loader runs steps."""
        for position, (function, _) in enumerate(self.stages):
            if type(value := function(value)) is CoroutineType:
                return _finish(Unawaited(value), self.stages[position + 1 :])
        return value


async def _finish(pending: Unawaited, stages: Sequence[Stage]) -> Any:
    return await loading.run_steps(as_steps(stages), await pending.awaitable)


def as_steps(stages: Sequence[Stage]) -> tuple[loading.Step, ...]:
    """Each foreign stage is a step of its own, so that the loader can seed it."""
    return tuple(
        loading.Step(stage, loading.Where.CPU, foreign, owner=getattr(stage, "function", None))
        for stage, foreign in stages
    )


def steps_for_any_value(
    transform: Step | None, image_type: ImageType | None
) -> tuple[loading.Step, ...]:
    """`transform` for what a user's own decoder gives, which it gets unconverted by default."""
    check_image_type(image_type)
    if transform is None:
        return ()
    step = transform if is_albumentations(transform) else functools.partial(_call, transform)
    return as_steps(Chain([step], image_type).stages)


def _call(transform: Step, value: Any) -> Any:
    return transform(value)


def flatten(
    steps: Sequence[Step], image_type: ImageType | None = None
) -> list[tuple[Any, ImageType | None]]:
    """The steps without their `Compose`s, each with the `image_type` that is declared for it."""
    flat = list(_flatten_each(steps))
    for position, (step, own_type) in enumerate(flat if image_type else ()):
        if not (is_ours(step) or _is_users_transform(step)):
            flat[position] = step, own_type or image_type
            break
    return flat


def _flatten_each(steps: Sequence[Step]) -> Iterator[tuple[Step, ImageType | None]]:
    for step in steps:
        if isinstance(step, Compose) and type(step).__call__ is Compose.__call__:
            yield from flatten(step.transforms, step.image_type)
        else:
            yield step, None


def _is_users_transform(step: Any) -> bool:
    """Whether it is a subclass that defines `draw` or `apply`, and so always gets arrays."""
    return isinstance(step, Transform) and type(step).__call__ is Transform.__call__


def _at_path(path: Path, convert: Convert, sample: Any) -> Any:
    return replaced(sample, {path: convert(value_at(sample, path))})


def _if_array(convert: Callable[[Any], Any], value: Any) -> Any:
    """A user's own step in a Pillow-style container gets a sample of several values as it is."""
    return convert(value) if type(value) is np.ndarray else value
