"""The frames that are shown between two times."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_ROUNDING = 1e-3  # Matroska and FLV store times in whole milliseconds
_MOST_OVERHANG = 1.0  # annotations often round a video's length up to a whole second


class Span(NamedTuple):
    """From `start` up to `end`, in seconds after the first frame. None is the video's own end."""

    start: float
    end: float | None

    @classmethod
    def of(cls, start: float | None, end: float | None) -> "Span | None":
        """None stands for the whole video."""
        if start is None and end is None:
            return None
        start = 0.0 if start is None else start
        if not (0 <= start < math.inf and (end is None or start < end < math.inf)):
            raise ValueError(f"start and end must be seconds with 0 <= start < end: {start}, {end}")
        return cls(start, end)

    def frames(self, times: NDArray[Any], frame_seconds: float) -> range:
        """The numbers of the frames that begin within it, or else of the one that is on show.

        `times` ascend, from `start` or before. `frame_seconds` is how long the last frame lasts.
        """
        length = times[-1] + frame_seconds
        end = length if self.end is None else self.end
        if self.start >= length - _ROUNDING or end > length + _MOST_OVERHANG:
            raise ValueError(
                f"the span from {self.start:g} s to "
                f"{'the end' if self.end is None else f'{end:g} s'} "
                f"is outside the video, which lasts {length:g} s"
            )
        first, stop = np.searchsorted(times, [self.start - _ROUNDING, end - _ROUNDING]).tolist()
        if first < stop:
            return range(first, stop)
        return range(max(first - 1, 0), max(first, 1))
