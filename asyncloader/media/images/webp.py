"""Plain WebP files, through libwebp: Pillow treats each as an animation, and copies it thrice."""

import struct

from asyncloader.media.pixels import Pixels

WEBP_START = b"RIFF"

_HAS_EXIF_OR_ANIMATION = 0b1010


def webp_size(data: bytes) -> tuple[int, int]:
    kind, header = data[12:16], data[20:30].ljust(10, b"\0")
    if kind == b"VP8X":
        return int.from_bytes(header[7:], "little") + 1, int.from_bytes(header[4:7], "little") + 1
    if kind == b"VP8L":
        bits = int.from_bytes(header[1:5], "little")
        return (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1
    width, height = struct.unpack("<6xHH", header) if kind == b"VP8 " else (0, 0)
    return height & 0x3FFF, width & 0x3FFF


def decode_plain_webp(data: bytes, mode: str) -> Pixels | None:
    """RGB or RGBA pixels; None for a file that is odd or damaged."""
    from imagecodecs import WebpError, webp_decode

    kind, is_whole = data[12:16], int.from_bytes(data[4:8], "little") + 8 <= len(data)
    is_still = kind == b"VP8X" and not int.from_bytes(data[20:21]) & _HAS_EXIF_OR_ANIMATION
    if not is_whole or not (is_still or kind in (b"VP8 ", b"VP8L")):
        return None
    try:
        pixels: Pixels = webp_decode(data, hasalpha={"RGB": False, "RGBX": True}.get(mode))
    except WebpError:
        return None
    return pixels
