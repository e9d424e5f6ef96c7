"""Decoding an image no larger than its first transform needs."""

from collections.abc import Sequence
from typing import NamedTuple

from asyncloader.media.images.decode import MAX_PIXELS, check_mode, decode
from asyncloader.media.images.jpeg import JPEG_START, Jpeg, MostReduction
from asyncloader.media.images.jpeg_part import LEAST_BYTES
from asyncloader.media.images.webp_part import Webp
from asyncloader.media.pixels import Decoded, copied
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.resize import Rescaling

_DECODE_VERSION = 1  # raise it with any change to what `decode` gives


class Decoding(NamedTuple):
    """The keywords of `decode_image`."""

    mode: str = "RGB"
    apply_exif: bool = True
    max_pixels: int | None = MAX_PIXELS


class ImageDecoder:
    """Decodes for transforms that begin with `rescalings`: one for each view, or none."""

    def __init__(self, decoding: Decoding, rescalings: Sequence[Rescaling]) -> None:
        mode, self._apply_exif, self.max_pixels = decoding
        check_mode(mode)
        self._channels = len(mode)
        # The resizer and the conversion to floats are fastest on four bytes a pixel.
        self.mode = "RGBX" if rescalings and mode == "RGB" else mode
        self._rescalings = rescalings
        self.most_reduction: MostReduction | None = None
        """By what factor an image of some height and width may be decoded smaller."""
        if rescalings:
            several = len(rescalings) > 1
            self.most_reduction = self._least_allowed if several else rescalings[0]._most_reduction

    def open(self, data: bytes) -> Decoded | Jpeg | Webp:
        """The image for `canvas`. A JPEG or WebP is not decoded until its crop is known."""
        if is_worth_cutting(data):
            return Jpeg(data, self.mode, self._apply_exif, self.max_pixels, self.most_reduction)
        if Webp.suits(data, self.mode):
            return Webp(data, self.mode, self.max_pixels)
        return self.decode_to_use(data)

    def decode_to_use(self, data: bytes) -> Decoded:
        """The image, whose pixels may be a read-only or turned view."""
        return decode(data, self.mode, self._apply_exif, self.max_pixels, self.most_reduction)

    def decode(self, data: bytes) -> Decoded:
        """The whole image, contiguous and independent of any draw: what a cache stores."""
        image = self.decode_to_use(data)
        is_contiguous = image.pixels.flags.c_contiguous
        return image if is_contiguous else image._replace(pixels=copied(image.pixels))

    @property
    def decode_key(self) -> str:
        """Everything besides the bytes that changes what `decode` gives."""
        scales = {
            f"{step._shrinkage_key()} {step.interpolation.value}" for step in self._rescalings
        }
        scale = ", ".join(sorted(scales)) or "full"
        return f"v{_DECODE_VERSION} {self.mode} {self._apply_exif} {self.max_pixels} {scale}"

    def canvas(self, image: Decoded | Jpeg | Webp) -> Canvas:
        if not isinstance(image, Decoded):
            return Canvas.of_file(image, self._channels)
        canvas = Canvas(image.pixels, self._channels)
        canvas.size = image.full_size
        return canvas

    def _least_allowed(self, height: int, width: int) -> float:
        return min(step._most_reduction(height, width) for step in self._rescalings)


def is_worth_cutting(data: bytes) -> bool:
    return type(data) is bytes and len(data) >= LEAST_BYTES and data.startswith(JPEG_START)
