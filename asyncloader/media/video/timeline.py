"""Which packet holds which frame, for the streams in which that is known without decoding."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

if TYPE_CHECKING:
    from av import VideoCodecContext

# Not VP8, for one, whose hidden reference frames have packets of their own.
_ONE_FRAME_A_PACKET = {"av1", "h264", "hevc", "mpeg2video", "mpeg4", "vp9"}
# For other containers, such as AVI, FFmpeg guesses the order in which frames are shown.
_STORES_SHOWING_TIME = {"flv", "matroska", "mov", "mpegts", "nut"}
# An MPEG-4 packet up to this size may be a placeholder that gives no frame.
_LARGEST_PLACEHOLDER = 8


class TimelineMismatch(Exception):
    """What is read or decoded contradicts the timeline, which therefore cannot be trusted."""


class Described(Protocol):
    """A packet, or what an index says of one."""

    @property
    def pts(self) -> int | None: ...
    @property
    def size(self) -> int: ...
    @property
    def is_keyframe(self) -> bool: ...
    @property
    def is_discard(self) -> bool: ...


class Run(NamedTuple):
    """Packets `start` to `stop` - 1, from a keyframe on, and the frames wanted from them."""

    start: int
    stop: int
    numbers: list[int]


class Timeline:
    """Frame `i` is in packet `positions[i]`, and decoding can begin at any of `keyframes`."""

    def __init__(self, times: Sequence[int], shown: Sequence[bool], keyframes: list[int]) -> None:
        self.times = np.array(times)
        order = np.argsort(self.times, kind="stable")
        self.positions = order[np.array(shown)[order]]
        self.keyframes = np.array(keyframes)
        self.reordered = bool((np.diff(self.times) < 0).any())
        self.first_time: int | None = None
        """When the video's first frame is shown, if these packets are only a part of it."""

    @classmethod
    def of(
        cls,
        packets: Sequence[Described],
        decoder: "VideoCodecContext",
        container_name: str,
    ) -> Self | None:
        """The stream's timeline, or None if only decoding can tell which frame is which."""
        codec = decoder.codec
        if not (codec.canonical_name in _ONE_FRAME_A_PACKET or codec.intra_only):
            return None
        if codec.name == "mpeg4" and min(p.size for p in packets) <= _LARGEST_PLACEHOLDER:
            return None
        times = [time for packet in packets if (time := packet.pts) is not None]
        if len(set(times)) < len(packets) or not packets[0].is_keyframe:
            return None
        shown = [not packet.is_discard for packet in packets]  # an edit list hides the others
        keyframes = [i for i, p in enumerate(packets) if p.is_keyframe and (shown[i] or i == 0)]
        timeline = cls(times, shown, keyframes)
        if timeline.reordered and container_name not in _STORES_SHOWING_TIME:
            return None
        return timeline if timeline._is_whole() else None

    def _is_whole(self) -> bool:
        """Whether no frame needs a keyframe that was cut off, and the clock never goes back."""
        latest = np.maximum.accumulate(self.times)
        return bool(
            len(self.positions)
            and self.times[self.positions[0]] >= self.times[0]
            and (latest[self.keyframes] == self.times[self.keyframes]).all()
        )

    def __len__(self) -> int:
        return len(self.positions)

    def keyframes_between(self, start: int, stop: int) -> list[int]:
        first, last = self.keyframes.searchsorted([start, stop])
        between: list[int] = self.keyframes[first:last].tolist()
        return between

    def begins_video(self, run: Run) -> bool:
        return run.start == 0 and self.first_time in (None, self.times[0])

    def runs(self, numbers: Sequence[int]) -> Iterator[Run]:
        """The fewest packets that give these frames, whose numbers must be ascending."""
        positions = self.positions[numbers]
        # By time and not by position: a frame stored after a keyframe but shown before it needs
        # the keyframe before that one.
        after = np.searchsorted(self.times[self.keyframes], self.times[positions], side="right")
        starts = self.keyframes[after - 1].tolist()
        run = Run(starts[0], starts[0], [])
        for number, position, start in zip(numbers, positions.tolist(), starts, strict=True):
            if start > run.stop:
                yield run
                run = Run(start, start, [])
            run.numbers.append(number)
            run = run._replace(stop=max(run.stop, position + 1))
        yield run
