"""Which packet holds which frame, for the streams in which that is known without decoding."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from av import Packet, VideoCodecContext, VideoStream

NO_TIME = -(1 << 63)

# Not VP8, for one, whose hidden reference frames have packets of their own.
_ONE_FRAME_A_PACKET = {"av1", "h264", "hevc", "mpeg2video", "mpeg4", "vp9"}
# For other containers, such as AVI, FFmpeg guesses the order in which frames are shown.
_STORES_SHOWING_TIME = {"flv", "matroska", "mov", "mpegts", "nut"}
# An MPEG-4 packet up to this size may be a placeholder that gives no frame.
_LARGEST_PLACEHOLDER = 8


class TimelineMismatch(Exception):
    """What is read or decoded contradicts the timeline, which therefore cannot be trusted."""


class Listing(NamedTuple):
    """Packets in the order in which they are stored."""

    times: NDArray[np.int64]
    """When each is shown, or `NO_TIME`."""
    starts: NDArray[np.int64]
    """Where each is in the file, or -1."""
    sizes: NDArray[np.int64]
    is_keyframe: NDArray[np.bool_]
    is_discard: NDArray[np.bool_]
    """An edit list hides it."""

    @classmethod
    def of(cls, packets: Iterable["Packet[VideoStream]"]) -> Self:
        def row(packet: "Packet[VideoStream]") -> tuple[int, ...]:
            time = NO_TIME if packet.pts is None else packet.pts
            start = -1 if packet.pos is None else packet.pos
            return time, start, packet.size, packet.is_keyframe, packet.is_discard

        numbers = np.fromiter(itertools.chain.from_iterable(map(row, packets)), np.int64)
        times, starts, sizes, is_keyframe, is_discard = numbers.reshape(-1, 5).T
        return cls(times, starts, sizes, is_keyframe > 0, is_discard > 0)


class Run(NamedTuple):
    """Packets `start` to `stop` - 1, from a keyframe on, and the frames wanted from them."""

    start: int
    stop: int
    numbers: list[int]


class Timeline:
    """Frame `i` is in packet `positions[i]`, and decoding can begin at any of `keyframes`."""

    def __init__(self, listing: Listing) -> None:
        self.times, shown = listing.times.copy(), ~listing.is_discard
        order = np.argsort(self.times, kind="stable")
        self.positions = order[shown[order]]
        self.keyframes = np.append(0, np.flatnonzero((listing.is_keyframe & shown)[1:]) + 1)
        self.reordered = bool((np.diff(self.times) < 0).any())
        self.first_time: int | None = None
        """When the video's first frame is shown, if these packets are only a part of it."""

    @classmethod
    def of(
        cls,
        listing: Listing,
        decoder: "VideoCodecContext",
        container_name: str,
    ) -> Self | None:
        """The stream's timeline, or None if only decoding can tell which frame is which."""
        codec = decoder.codec
        if not (codec.canonical_name in _ONE_FRAME_A_PACKET or codec.intra_only):
            return None
        if codec.name == "mpeg4" and listing.sizes.min() <= _LARGEST_PLACEHOLDER:
            return None
        times = np.sort(listing.times, kind="stable")
        if times[0] == NO_TIME or (times[1:] == times[:-1]).any() or not listing.is_keyframe[0]:
            return None
        timeline = cls(listing)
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
