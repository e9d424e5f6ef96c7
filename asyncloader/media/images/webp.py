"""Plain WebP files, through libwebp: Pillow treats each as an animation, and copies it thrice."""

import struct

from asyncloader.media.pixels import Pixels, check_size

_HAS_METADATA_OR_ANIMATION = 0b1110


def is_webp(data: bytes) -> bool:
    return data.startswith(b"RIFF") and data.startswith(b"WEBP", 8)


def webp_size(data: bytes) -> tuple[int, int]:
    kind, header = data[12:16], data[20:30].ljust(10, b"\0")
    if kind == b"VP8X":
        return int.from_bytes(header[7:], "little") + 1, int.from_bytes(header[4:7], "little") + 1
    if kind == b"VP8L":
        bits = int.from_bytes(header[1:5], "little")
        return (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1
    width, height = struct.unpack("<6xHH", header) if kind == b"VP8 " else (0, 0)
    return height & 0x3FFF, width & 0x3FFF


def is_plain_webp(data: bytes) -> bool:
    """Whether the file is whole, and has no animation, EXIF or XMP."""
    kind, is_whole = data[12:16], int.from_bytes(data[4:8], "little") + 8 <= len(data)
    is_bare = kind == b"VP8X" and not int.from_bytes(data[20:21]) & _HAS_METADATA_OR_ANIMATION
    return is_whole and (is_bare or kind in (b"VP8 ", b"VP8L"))


def decode_plain_webp(data: bytes, mode: str, max_pixels: int | None) -> Pixels | None:
    """RGB or RGBA pixels; None for a file that is odd or damaged."""
    from imagecodecs import WebpError, webp_decode

    check_size(*webp_size(data), max_pixels)  # Pillow would allocate its canvas on opening it
    if not is_plain_webp(data):
        return None
    try:
        pixels: Pixels = webp_decode(data, hasalpha={"RGB": False, "RGBX": True}.get(mode))
    except WebpError:
        return None
    return pixels
