"""Decoding and transforming, planned together for the ready datasets."""

from collections.abc import Callable
from typing import Any

from asyncloader.media.images.decode import MAX_PIXELS, check_mode, decode
from asyncloader.media.images.jpeg import decode_plain_jpeg
from asyncloader.media.pixels import Decoded, Pixels, copied, owned
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.compose import Chain, Step, check_step
from asyncloader.transforms.resize import Rescaling

__all__ = ["Decoded", "ImagePipeline"]

_DECODE_VERSION = 1  # raise it with any change to what `decode` gives


class ImagePipeline:
    """Makes samples from files, cached pixels or arrays, which all give the same result.

    A sample is a coroutine if the transform is async, and may be a `Deferred` if `fused`.
    Read-only pixels are copied before users' code sees them.
    """

    def __init__(
        self,
        transform: Step | None,
        *,
        fused: bool,
        mode: str = "RGB",
        apply_exif: bool = True,
        max_pixels: int | None = MAX_PIXELS,
    ) -> None:
        check_mode(mode)
        if transform is not None:
            check_step(transform)
        self._chain = Chain([] if transform is None else [transform])
        stages = self._chain.stages
        self._leading = stages[0] if stages and isinstance(stages[0], list) else []
        self._all_ours = len(stages) == bool(self._leading)
        first = self._leading[0] if self._leading else None
        self._rescaling = first if isinstance(first, Rescaling) else None
        self._fused = fused
        self._channels = len(mode)
        # The resizer and the conversion to floats are fastest on four bytes a pixel.
        self._mode = "RGBX" if self._rescaling and mode == "RGB" else mode
        self._apply_exif = apply_exif
        self._max_pixels = max_pixels
        self._most_reduction = self._rescaling._most_reduction if self._rescaling else None

    def from_bytes(self, data: bytes) -> Any:
        if self._rescaling:
            return self._from_canvas(self._canvas(self._decode(data)), may_hold_source=False)
        pixels = decode_plain_jpeg(data, self._mode, self._max_pixels)
        if pixels is None:
            return self.from_array(self._decode(data).pixels)
        return self.from_array(pixels) if self._chain.stages else pixels

    def decode(self, data: bytes) -> Decoded:
        """The whole image, contiguous and independent of any draw: what a cache stores."""
        pixels, full_size = self._decode(data)
        return Decoded(pixels if pixels.flags.c_contiguous else copied(pixels), full_size)

    @property
    def decode_key(self) -> str:
        """Everything besides the bytes that changes what `decode` gives."""
        first = self._rescaling
        scale = f"{first._shrinkage_key()} {first.interpolation.value}" if first else "full"
        return f"v{_DECODE_VERSION} {self._mode} {self._apply_exif} {self._max_pixels} {scale}"

    def from_decoded(self, decoded: Decoded) -> Any:
        if self._rescaling:
            # Resizing new pixels at once finds them in the CPU's cache, and frees their memory.
            is_new = decoded.pixels.flags.writeable
            return self._from_canvas(self._canvas(decoded), may_hold_source=not is_new)
        return self.from_array(decoded.pixels)

    def from_array(self, pixels: Pixels) -> Any:
        """A sample from an image `(H, W, C)` or a clip `(T, H, W, C)`."""
        if self._leading:
            return self._from_canvas(Canvas(pixels, pixels.shape[-1]))
        return owned(pixels) if self._all_ours else self._chain.run(owned(pixels))

    @property
    def batchwise(self) -> Callable[[Pixels], Pixels] | None:
        """The transform for a whole batch `(N, H, W, C)`, if it is ours and draws nothing."""
        if self._all_ours and not any(step._draws for step in self._leading):
            return self._from_batch
        return None

    def _from_batch(self, pixels: Pixels) -> Pixels:
        return self._painted(Canvas(pixels, pixels.shape[-1])).result()

    def _decode(self, data: bytes) -> Decoded:
        return decode(data, self._mode, self._apply_exif, self._max_pixels, self._most_reduction)

    def _canvas(self, decoded: Decoded) -> Canvas:
        canvas = Canvas(decoded.pixels, self._channels)
        canvas.size = decoded.full_size
        return canvas

    def _from_canvas(self, canvas: Canvas, may_hold_source: bool = True) -> Any:
        if self._fused and self._all_ours:
            return self._painted(canvas).deferred(may_hold_source=may_hold_source)
        return self._chain.run(canvas)

    def _painted(self, canvas: Canvas) -> Canvas:
        for step in self._leading:
            step._apply(canvas)
        return canvas
