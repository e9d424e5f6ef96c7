"""Image files to pixels."""

from asyncloader.media.images.jpeg import JPEG_START, MostReduction, decode_jpeg
from asyncloader.media.images.pillow import converted, decode_with_pillow
from asyncloader.media.images.png import PNG_START, decode_plain_png, png_size
from asyncloader.media.images.webp import WEBP_START, decode_plain_webp, webp_size
from asyncloader.media.pixels import Decoded, Pixels, check_size, owned

MAX_PIXELS = 80_000_000


def decode_image(
    data: bytes | bytearray | memoryview,
    mode: str = "RGB",
    *,
    apply_exif: bool = True,
    max_pixels: int | None = MAX_PIXELS,
) -> Pixels:
    """Decode a JPEG, PNG, WebP, BMP, TIFF, GIF or PPM file's content to uint8 `(H, W, C)`.

    `mode` is "RGB", "RGBA" or "L" (one grey channel). Raises ValueError if the data is not an
    image, is truncated, or has more than `max_pixels` pixels.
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
        try:
            data = memoryview(data).tobytes()
        except TypeError:
            raise TypeError(
                f"expected an image file's bytes, not {type(data).__name__}; "
                "for a path or URL, pass `await read_bytes(uri)`"
            ) from None
    if data.startswith(JPEG_START):
        return decode_jpeg(data, mode, apply_exif, max_pixels, most_reduction)
    plain = None
    if data.startswith(PNG_START):
        check_size(*png_size(data), max_pixels)
        plain = decode_plain_png(data)
    elif data.startswith(WEBP_START):
        check_size(*webp_size(data), max_pixels)  # Pillow would allocate its canvas on opening it
        plain = decode_plain_webp(data, mode)
    if plain is None:
        return decode_with_pillow(data, mode, apply_exif, max_pixels)
    return Decoded(converted(plain, mode), plain.shape[:2])
