"""Decoding and transforming, planned together for the built-in datasets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from asyncloader.media.images.decode import MAX_PIXELS
from asyncloader.media.images.jpeg import decode_plain_jpeg
from asyncloader.media.images.small_jpegs import SmallJpegs
from asyncloader.media.pixels import Decoded, Pixels, owned
from asyncloader.runtime import steps as loading
from asyncloader.runtime.sample import get_rng
from asyncloader.transforms.base import FusedTransform, Run
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.compose import Chain, Stage, Step, as_steps, check_step
from asyncloader.transforms.declared import DeclaredKinds
from asyncloader.transforms.decoder import Decoding, ImageDecoder, is_worth_cutting
from asyncloader.transforms.image_types import ImageType, check_image_type
from asyncloader.transforms.kinds import Kind
from asyncloader.transforms.marks import Boxes, Data, Mask
from asyncloader.transforms.paths import entries, replaced
from asyncloader.transforms.replacing import Holds, with_equals
from asyncloader.transforms.sample import Sample
from asyncloader.transforms.torchvision_guard import guard_torchvision

__all__ = ["Decoded", "Decoding", "ImagePipeline", "Kind", "SamplePipeline"]


class Pipeline:
    """A transform in two parts: the leading run of our own steps, and the stages after it.

    A subclass's `from_` methods do the leading run. If `fused` and nothing follows it, their images
    are `Deferred`. Read-only pixels are copied before users' code sees them.
    """

    later: list[Stage]
    """Each stage after the leading run, with whether it is a user's or another library's code.

    Only those can return a coroutine, whose result is the next stage's input.
    """

    def __init__(
        self,
        transform: Step | None,
        fused: bool,
        image_type: ImageType | None,
        holds: Holds,
        declared: DeclaredKinds | None = None,
    ) -> None:
        check_image_type(image_type)
        if transform is not None:
            check_step(transform)
        guard_torchvision()  # a user's own dataset may wrap ours, and transform its arrays
        self._chain = Chain(*with_equals(transform, image_type, holds), declared=declared)
        stages = self._chain.stages
        first = stages[0][0] if stages else None
        self.leading = first if isinstance(first, Run) else Run([])
        self.later = stages[self.leading is first :]
        self._rescalings = self.leading.steps[0]._rescalings() if self.leading.steps else ()
        self.defers = fused and (not self.later or self._chain.only_wraps_floats)
        self._has_kernels = False

    def steps(self, begin: Callable[[Any], Any]) -> tuple[loading.Step, ...]:
        """`begin`, which ends in one of the `from_` methods, and then the later stages."""
        return loading.Step(begin, loading.Where.CPU), *as_steps(self.later)

    def _from_sample(self, sample: Sample, may_hold_source: bool) -> Any:
        self.leading.apply_to(sample)
        if self.later and not self.defers:
            return sample.result()
        results = {
            path: self._finished(canvas, may_hold_source) for path, canvas in sample.images.items()
        }
        results.update({path: mask.result() for path, mask in sample.masks.items()})
        results.update({path: boxes.result() for path, boxes in sample.boxes.items()})
        return replaced(sample.value, results)

    def _finished(self, canvas: Canvas, may_hold_source: bool) -> Any:
        if not self.defers:
            return canvas.result()
        canvas.deferred(may_hold_source=may_hold_source)
        if not self._has_kernels:  # collating may run on the user's loop, and must not compile them
            canvas.compute()
            self._has_kernels = True
        return canvas


class ImagePipeline(Pipeline):
    """For one image or clip, from a file, cached pixels or an array, which all give one result."""

    def __init__(
        self,
        transform: Step | None,
        *,
        fused: bool,
        image_type: ImageType | None = None,
        mode: str = "RGB",
        apply_exif: bool = True,
        max_pixels: int | None = MAX_PIXELS,
        holds: Holds = "image",
    ) -> None:
        super().__init__(transform, fused, image_type, "anything" if mode == "RGBA" else holds)
        self._decoder = ImageDecoder(Decoding(mode, apply_exif, max_pixels), self._rescalings)
        self.decode_key = self._decoder.decode_key
        self.apply_exif = apply_exif
        steps = self.leading.steps
        self._draws = any(step._draws for step in steps)
        # Steps that keep to one canvas need no `Sample`, which would cost microseconds an image.
        self._canvas_steps = [
            (step.draw if step._draws else None, step._apply)
            for step in steps
            if isinstance(step, FusedTransform)
        ]
        self._one_canvas = len(self._canvas_steps) == len(steps)

    def file_steps(self, begin: Callable[[Any], Any] | None = None) -> tuple[loading.Step, ...]:
        """From a file's bytes, or its `Decoded` pixels. Small JPEGs are decoded many at a time.

        `begin` takes the place of `from_file`, to which it must pass on any array.
        """
        small = SmallJpegs(self._decoder.mode, self._decoder.max_pixels)
        first = loading.Step(
            small.notice, loading.Where.CPU, for_many=small.decode, wants_many=small.are_usual
        )
        return first, *self.steps(begin or self.from_file)

    def from_file(self, image: bytes | Decoded | Pixels) -> Any:
        """An array is one of many that were decoded together, which users must not keep alive."""
        if isinstance(image, np.ndarray):
            pixels = image if self.defers else image.copy()
            return self.from_array(pixels) if self.leading.steps else pixels
        return self.from_decoded(image) if isinstance(image, Decoded) else self.from_bytes(image)

    def from_bytes(self, data: bytes) -> Any:
        decoder = self._decoder
        if self._rescalings or (self.leading.steps and is_worth_cutting(data)):
            return self._from_canvas(decoder.canvas(decoder.open(data)), False)
        pixels = decode_plain_jpeg(data, decoder.mode, decoder.max_pixels)
        if pixels is None:
            return self.from_array(decoder.decode_to_use(data).pixels)
        return self.from_array(pixels) if self._chain.stages else pixels

    def decode(self, data: bytes) -> Decoded:
        """The whole image, contiguous and independent of any draw: what a cache stores."""
        return self._decoder.decode(data)

    def from_decoded(self, decoded: Decoded) -> Any:
        if self._rescalings:
            return self._from_canvas(self._decoder.canvas(decoded), _is_cached(decoded))
        return self.from_array(decoded.pixels)

    def from_array(self, pixels: Pixels) -> Any:
        """From an image `(H, W, C)` or a clip `(T, H, W, C)`."""
        if self.leading.steps:
            return self._from_canvas(Canvas(pixels, pixels.shape[-1]), True)
        return owned(pixels)

    @property
    def batchwise(self) -> Callable[[Pixels], Any] | None:
        """The transform for a whole batch `(N, H, W, C)`, if it is ours and draws nothing."""
        is_ours = not self.later or self._chain.only_wraps_floats
        if self._one_canvas and is_ours and not self._draws:
            return self._from_batch
        return None

    def _from_batch(self, pixels: Pixels) -> Any:
        canvas = Canvas(pixels, pixels.shape[-1])
        for _, apply in self._canvas_steps:
            apply(canvas, None)
        return canvas.as_batch()

    def _from_canvas(self, canvas: Canvas, may_hold_source: bool) -> Any:
        if not self._one_canvas:
            return self._from_sample(Sample(None, {(): canvas}), may_hold_source)
        rng: Any = get_rng() if self._draws else None
        for draw, apply in self._canvas_steps:
            apply(canvas, draw(canvas.size, rng) if draw else None)
        return self._finished(canvas, may_hold_source)


class SamplePipeline(Pipeline):
    """For a tuple or dict of several values, whose kinds are declared in the same form.

    An image is declared by its `Decoding`, and is opened or decoded by its entry in `decoders`.
    `Kind.IMAGE` declares an array: a clip, or an image that is decoded already. Masks and boxes
    are arrays, marked or not, in the coordinates of the full-size image.
    """

    def __init__(
        self,
        transform: Step | None,
        kinds: Mapping[Any, Kind | Decoding] | Sequence[Kind | Decoding],
        *,
        fused: bool,
        image_type: ImageType | None = None,
    ) -> None:
        decodings = {key: kind for key, kind in entries(kinds) if isinstance(kind, Decoding)}
        declared = DeclaredKinds(replaced(kinds, {(key,): Kind.IMAGE for key in decodings}))
        has_alpha = any(decoding.mode == "RGBA" for decoding in decodings.values())
        is_known = not has_alpha and declared.keys_of(Kind.IMAGE) == list(decodings)
        holds: Holds = "labelled image" if declared.only_image() else "sample"
        super().__init__(transform, fused, image_type, holds if is_known else "anything", declared)
        self.decoders = {key: ImageDecoder(decodings[key], self._rescalings) for key in decodings}
        self._arrays = [key for key in declared.keys_of(Kind.IMAGE) if key not in decodings]
        self._masks = declared.keys_of(Kind.MASK)
        self._boxes = declared.keys_of(Kind.BOXES)
        self._others = declared.keys_of(Kind.OTHER, Kind.BOX_LABELS)
        if self.leading.steps and len(self._others) == len(declared.kinds):
            raise ValueError(f"{self.leading.steps[0]!r} needs a field that is an image or a clip")

    def from_values(self, values: Any) -> Any:
        """From a tuple or dict of the declared form. Raises if a mask does not fit its image."""
        images = {(key,): decoder.canvas(values[key]) for key, decoder in self.decoders.items()}
        images.update({(key,): Canvas(values[key], values[key].shape[-1]) for key in self._arrays})
        masks = {(key,): Mask(values[key]) for key in self._masks}
        boxes = {(key,): Boxes(values[key]) for key in self._boxes}
        may_hold_source = all(_is_cached(values[key]) for key in self.decoders)
        if self.later:
            values = replaced(self.marked(values), masks)
        sample = Sample(values, images)
        sample.add(masks, boxes)
        return self._from_sample(sample, may_hold_source)

    def marked(self, values: Any) -> Any:
        """For the later steps, which would take other arrays that have axes for images."""
        others = [key for key in self._others if _has_axes(values[key])]
        return replaced(values, {(key,): values[key].view(Data) for key in others})


def _is_cached(image: object) -> bool:
    """New pixels are resized at once, while the CPU's cache has them, and then freed."""
    return isinstance(image, Decoded) and not image.pixels.flags.writeable


def _has_axes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 1
