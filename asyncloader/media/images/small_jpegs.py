"""Decoding many small JPEGs in one call, to the very pixels that each has alone.

A thumbnail is decoded in less time than it takes to set libjpeg up and to pass the GIL around.
Those of one dataset mostly have the same header, byte for byte. Their scans are joined, with a
restart marker between each two, into one tall JPEG.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from asyncloader import kernels
from asyncloader.kernels.background import BackgroundKernels
from asyncloader.media.images.jpeg import JPEG_START, decode_or_complain
from asyncloader.media.images.jpeg_header import PLAIN_HEADER, header_segments
from asyncloader.media.pixels import Pixels

MOST_BYTES = 16 << 10
_MOST_PIXELS, _LONGEST_SIDE = 128 * 128, 256
_SHORTEST_SIDE = 8  # libjpeg does not blend the colours of a sliver
_IN_A_ROW = 32
_WORTH_THE_KERNELS = 2048  # files, in a process that has not loaded them yet
_MOST_ODD_FILES = 3

_JFIF, _FRAME, _SCAN, _TABLES = 0xE0, 0xC0, 0xDA, (0xC4, 0xDB)
_MCU_SIZES = {0x11: (8, 8), 0x21: (8, 16), 0x22: (16, 16)}  # by the first component's sampling

stacking = BackgroundKernels("jpeg_stack", "join", "to_rgb")


class SmallJpegs:
    """A step that passes a file on as it is. Given many, it decodes those that it can."""

    def __init__(self, mode: str, max_pixels: int | None) -> None:
        self._is_grey, self._has_alpha = mode == "L", mode == "RGBA"
        self._most_pixels = _MOST_PIXELS if max_pixels is None else min(max_pixels, _MOST_PIXELS)
        self._in_a_row = 0  # threads race on it, which at worst delays a change of way

    def notice(self, file: Any) -> Any:
        self._in_a_row = self._in_a_row + 1 if _is_small_jpeg(file) else 0
        return file

    def are_usual(self) -> bool:
        """Whether the latest files were all small JPEGs, and `decode` may be called."""
        enough = _IN_A_ROW if stacking.is_loaded else _WORTH_THE_KERNELS
        return self._in_a_row >= enough and not self._has_alpha and stacking.is_ready()

    def decode(self, files: Sequence[Any]) -> list[Pixels | None]:
        """None for a file that must be decoded alone: one that is large, unusual or damaged."""
        images: list[Pixels | None] = [None] * len(files)
        left = [n for n, file in enumerate(files) if type(file) is bytes and len(file) < MOST_BYTES]
        odd_files = 0
        while len(left) > 1 and odd_files < _MOST_ODD_FILES:
            layout = _layout_of(files[left[0]], self._most_pixels)
            joined, pixels = (
                layout.decode([files[n] for n in left], self._is_grey) if layout else ([], ())
            )
            if len(pixels) == len(files):
                return list(pixels)
            for number, image in zip(joined, pixels, strict=False):
                images[left[number]] = image
            odd_files += len(pixels) <= 1
            tried = {0, *joined}
            left = [number for place, number in enumerate(left) if place not in tried]
        return images


def _is_small_jpeg(file: Any) -> bool:
    return type(file) is bytes and len(file) < MOST_BYTES and file.startswith(JPEG_START)


class _Layout(NamedTuple):
    """What files with one header share."""

    height: int
    width: int
    mcu_size: tuple[int, int]
    tables: bytes
    frame: bytes
    scan: bytes
    scan_at: int

    def decode(self, files: list[bytes], is_grey: bool) -> tuple[list[int], Any]:
        """Which files have this header, and their images: none if libjpeg complains of any."""
        mcu_height, mcu_width = self.mcu_size
        rows, columns = -(-self.height // mcu_height), -(-self.width // mcu_width)
        # libjpeg would blend the colours of an image's edge with those of the next image. Told
        # that the components are R, G and B, it leaves them for us to blend and to convert.
        blends = mcu_height == 16 and not is_grey
        frame, scan = bytearray(self.frame), bytearray(self.scan)
        if blends:
            frame[10::3] = scan[5:11:2] = b"RGB"
        restarts = b"\xff\xdd" + struct.pack(">HH", 4, rows * columns)
        header = b"".join([JPEG_START, frame, self.tables, restarts, scan])
        stack, joined = kernels.jpeg_stack.join(
            np.frombuffer(b"".join(files), np.uint8),
            np.fromiter(map(len, files), np.int64, len(files)),
            self.scan_at,
            np.frombuffer(header, np.uint8),
        )
        count = len(joined)
        struct.pack_into(">H", stack.data, len(JPEG_START) + 5, count * rows * mcu_height)
        colorspace = "GRAY" if is_grey else "RGBX" if blends else "RGB"
        tall = decode_or_complain(stack, (colorspace, False, blends))
        if isinstance(tall, str):
            return joined.tolist(), ()
        stacked = tall.reshape(count, -1, *tall.shape[1:])
        if not blends:
            return joined.tolist(), stacked[:, : self.height]
        images = np.empty((count, self.height, self.width, 3), np.uint8)
        words = stacked.view(np.uint32).reshape(stacked.shape[:3])
        kernels.jpeg_stack.to_rgb(words, self.height, images.reshape(count, -1))
        return joined.tolist(), images


def _layout_of(file: bytes, most_pixels: int) -> _Layout | None:
    """None unless it is small, grey or YCbCr, and has nothing but tables in its header."""
    if not PLAIN_HEADER.match(file):
        return None
    try:
        found = list(header_segments(file))
    except ValueError:
        return None
    tables = [file[start:end] for marker, start, end in found if marker in _TABLES]
    others = [segment for segment in found if segment[0] not in (_JFIF, *_TABLES)]
    if [marker for marker, _, _ in others] != [_FRAME, _SCAN]:
        return None
    frame, scan = (file[start:end] for _, start, end in others)
    if len(frame) == 13 and frame[11] == 0x11:
        mcu_size = _MCU_SIZES[0x11]
    elif frame[10::3] == scan[5:11:2] == b"\1\2\3" and frame[14::3] == b"\x11\x11":
        mcu_size = _MCU_SIZES.get(frame[11], (0, 0))
    else:
        return None
    height, width = size = struct.unpack_from(">HH", frame, 5)
    fits = min(size) >= _SHORTEST_SIDE and max(size) <= _LONGEST_SIDE
    if not (mcu_size[0] and fits and height * width <= most_pixels):
        return None
    return _Layout(height, width, mcu_size, b"".join(tables), frame, scan, others[1][2])
