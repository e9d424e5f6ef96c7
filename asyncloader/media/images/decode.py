"""Image files to pixels."""

from asyncloader.media.images.jpeg import JPEG_START, Jpeg, MostReduction
from asyncloader.media.images.pillow import converted, decode_with_pillow
from asyncloader.media.images.png import decode_png
from asyncloader.media.images.png_chunks import PNG_START
from asyncloader.media.images.tiff import decode_tiff
from asyncloader.media.images.tiff_tags import TIFF_STARTS
from asyncloader.media.images.webp import decode_plain_webp, is_webp
from asyncloader.media.orientation import UPRIGHT
from asyncloader.media.pixels import Decoded, Pixels, owned

MAX_PIXELS = 80_000_000


def decode_image(
    data: bytes | bytearray | memoryview,
    mode: str = "RGB",
    *,
    apply_exif: bool = True,
    max_pixels: int | None = MAX_PIXELS,
) -> Pixels:
    """Decode an image file's content to uint8 `(H, W, C)`.

    Raises `ValueError` if the data is not an image, is truncated, or has too many pixels.

    Args:
        data: A file in JPEG, PNG, WebP, AVIF, TIFF, JPEG 2000 or another of Pillow's raster
            formats.
        mode: "RGB", "RGBA" or "L" (one grey channel).
        apply_exif: Whether to turn the image upright, as its EXIF orientation says.
        max_pixels: The most pixels that the image may have. `None` is no limit.
    """
    check_mode(mode)
    return owned(decode(data, mode, apply_exif, max_pixels).pixels)


def check_mode(mode: str) -> None:
    if mode not in ("RGB", "RGBA", "L"):
        raise ValueError(f'mode must be "RGB", "RGBA" or "L", not {mode!r}')


def decode(
    data: bytes | bytearray | memoryview,
    mode: str,
    apply_exif: bool,
    max_pixels: int | None,
    most_reduction: MostReduction | None = None,
) -> Decoded:
    """Like `decode_image`, but the pixels may be a read-only view, and `mode` may be "RGBX"."""
    if type(data) is not bytes:
        data = as_bytes(data)
    if data.startswith(JPEG_START):
        return Jpeg(data, mode, apply_exif, max_pixels, most_reduction).decode()
    if data.startswith(PNG_START):
        pixels, orientation = decode_png(data, mode, max_pixels)
    elif data.startswith(TIFF_STARTS):
        pixels, orientation = decode_tiff(data, mode, max_pixels)
    elif is_webp(data) and (plain := decode_plain_webp(data, mode, max_pixels)) is not None:
        pixels, orientation = converted(plain, mode), UPRIGHT
    else:
        pixels, orientation = decode_with_pillow(data, mode, max_pixels)
    return Decoded.from_stored(pixels, pixels.shape[:2], orientation if apply_exif else UPRIGHT)


def as_bytes(data: bytes | bytearray | memoryview) -> bytes:
    try:
        return data if type(data) is bytes else memoryview(data).tobytes()
    except TypeError:
        raise TypeError(
            f"expected an image file's bytes, not {type(data).__name__}; "
            "for a path or URL, pass `await read_bytes(uri)`"
        ) from None
