"""Decoded frames to one upright RGB array."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from asyncloader.media.orientation import UPRIGHT, Orientation, Size
from asyncloader.runtime.memory import allocate

if TYPE_CHECKING:
    from av import VideoFrame

MAX_CLIP_BYTES = 2 << 30

Clip = NDArray[np.uint8]
Scale = Callable[[Size], Size]
"""From the upright (height, width) of a video to that of its decoded frames."""


def allocate_clip(count: int, size: Size, max_clip_bytes: int) -> Clip:
    height, width = size
    if (needed := count * height * width * 3) > max_clip_bytes:
        raise ValueError(
            f"{count} frames of {width}x{height} pixels take {needed:,} bytes, more than "
            f"max_clip_bytes={max_clip_bytes:,}: ask for fewer or smaller frames, or raise it"
        )
    return allocate((count, height, width, 3), np.uint8)


def slots_of(numbers: Sequence[int]) -> dict[int, list[int]]:
    """The places in a clip that each frame takes, by ascending frame number."""
    slots = defaultdict(list)
    for slot, number in enumerate(numbers):
        slots[number].append(slot)
    return dict(sorted(slots.items()))


def orientation_of(frame: "VideoFrame") -> Orientation:
    """What the display matrix asks for, mirroring included, to the nearest quarter turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return UPRIGHT
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32, 5).tolist()
    transposed = abs(b) > abs(a)
    down, across = (b, c) if transposed else (d, a)
    return Orientation.from_steps(transposed, -1 if down < 0 else 1, -1 if across < 0 else 1)


class ClipWriter:
    """Converts each wanted frame as it is decoded, so that none is kept at full size."""

    def __init__(
        self, stored_size: Size, scale: Scale, max_clip_bytes: int, numbers: Sequence[int]
    ) -> None:
        from av.video.reformatter import VideoReformatter

        self._reformatter = VideoReformatter()  # shared, since setting it up outweighs using it
        self._stored_size = stored_size
        self._scale = scale
        self._max_clip_bytes = max_clip_bytes
        self._length = len(numbers)
        self._slots = slots_of(numbers)
        self._orientation = UPRIGHT
        self._clip: Clip | None = None
        self.numbers = list(self._slots)

    def offer(self, number: int, frame: "VideoFrame") -> None:
        if number in self._slots:
            pixels = self._begin(frame) if self._clip is None else self._clip
            height, width = self._orientation.turn_size((pixels.shape[1], pixels.shape[2]))
            rgb = self._reformatter.reformat(frame, width, height, "rgb24", threads=1)
            upright = self._orientation.turn(np.asarray(rgb.to_ndarray(), np.uint8))
            for slot in self._slots[number]:
                pixels[slot] = upright

    def clip(self) -> Clip:
        assert self._clip is not None
        return self._clip

    def _begin(self, frame: "VideoFrame") -> Clip:
        self._orientation = orientation_of(frame)
        # The header's size comes first: it is the same whichever frames are asked for.
        stored = self._stored_size if all(self._stored_size) else (frame.height, frame.width)
        size = self._scale(self._orientation.turn_size(stored))
        self._clip = allocate_clip(self._length, size, self._max_clip_bytes)
        return self._clip
