"""What transforms are made from."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from asyncloader.runtime.reprs import brief
from asyncloader.runtime.sample import get_rng
from asyncloader.transforms.sample import Sample


class SampleTransform(ABC):
    """A step that works on a `Sample`, which consecutive ones of this package share."""

    _draws = False
    """Whether it uses random numbers."""

    _moves_channels = False
    """Whether it puts them first, which tells that they are last until then."""

    def __call__(self, *inputs: Any) -> Any:
        return Run([self])(as_one_value(inputs))

    @abstractmethod
    def _run(self, sample: Sample) -> None: ...

    def _is_ours(self) -> bool:
        """Whether it runs only this package's code."""
        return _overrides_nothing(type(self))

    def _rescalings(self) -> Sequence[Any]:
        """The `Rescaling`s that are all that sees the input's pixels, if there are such."""
        return ()

    def __repr__(self) -> str:
        arguments = (f"{name}={brief(v)}" for name, v in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(arguments)})"


class Transform(SampleTransform):
    """The base class for a transform that treats an image, its mask and its boxes alike.

    Define `apply`, which is called for each of them. If there is anything to choose at random, also
    define `draw`, which is called once for the sample.
    """

    _draw_needs_size = True

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls._draws = cls.draw is not Transform.draw

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> Any:
        """The choices for a sample whose images have this height and width."""
        return None

    @abstractmethod
    def apply(self, value: Any, drawn: Any) -> Any:
        """The new value for one field, given what `draw` returned.

        `value` is a `Mask`, a `Boxes`, or else an image `(H, W, C)` or a clip `(T, H, W, C)`.
        """

    def _run(self, sample: Sample) -> None:
        drawn = self._draw_for(sample)
        sample.map(lambda value: self.apply(value, drawn))

    def _draw_for(self, sample: Sample) -> Any:
        if not self._draws:
            return None
        sizes = sample.sizes()
        if len(sizes) > 1 and self._draw_needs_size:
            raise ValueError(
                f"one draw of {type(self).__name__} cannot serve images of the sizes "
                f"{' and '.join(map(str, sizes))}; put Resize((height, width)) before it"
            )
        return self.draw(sizes[0], get_rng())


class FusedTransform(Transform):
    """A transform of this package. It tells each field what to do, and makes no array itself."""

    _images_only = False

    @abstractmethod
    def _apply(self, field: Any, drawn: Any, /) -> None:
        """`field` is a `Field`; with `_images_only`, an image's `Canvas`."""

    def apply(self, value: Any, drawn: Any) -> Any:
        sample = Sample.of(value, floats_planar=not self._moves_channels)
        self._apply_to_fields(sample, drawn)
        return sample.result()

    def _run(self, sample: Sample) -> None:
        if type(self).apply is not FusedTransform.apply:
            super()._run(sample)
        elif image := sample.images.get(()):  # the sample is one image, as most are
            self._apply(image, self.draw(image.size, get_rng()) if self._draws else None)
        else:
            self._apply_to_fields(sample, self._draw_for(sample))

    def _apply_to_fields(self, sample: Sample, drawn: Any) -> None:
        for field in (sample.images if self._images_only else sample.fields()).values():
            self._apply(field, drawn)


class Run:
    """Consecutive transforms, as one function."""

    def __init__(self, steps: Iterable[SampleTransform], box_labels: Sequence[Any] = ()) -> None:
        self.steps = list(steps)
        self._box_labels = box_labels

    def __call__(self, value: Any) -> Any:
        sample = Sample.of(value, not any(step._moves_channels for step in self.steps))
        self.apply_to(sample)
        return sample.result()

    def apply_to(self, sample: Sample) -> None:
        sample.box_labels = self._box_labels
        for step in self.steps:
            step._run(sample)


def as_one_value(inputs: tuple[Any, ...]) -> Any:
    """Several positional arguments are one sample, as in torchvision's v2."""
    if not inputs:
        raise TypeError("a transform takes an image or a sample")
    return inputs if len(inputs) > 1 else inputs[0]


def is_ours(step: Any) -> bool:
    return isinstance(step, SampleTransform) and step._is_ours()


@functools.lru_cache(maxsize=256)
def _overrides_nothing(cls: type) -> bool:
    return all(
        base.__module__.startswith("asyncloader.transforms.")
        for base in cls.__mro__
        if not vars(base).keys().isdisjoint(("__call__", "draw", "apply"))
    )
