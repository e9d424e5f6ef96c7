"""Video files to clips."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from asyncloader.media.orientation import Size
from asyncloader.media.video.clip import MAX_CLIP_BYTES, Clip, ClipWriter, Scale
from asyncloader.media.video.parts import LongVideo
from asyncloader.media.video.reader import VideoReader, open_video
from asyncloader.media.video.span import Span
from asyncloader.media.video.timeline import TimelineMismatch

Choose = Callable[[int], Sequence[int]]
"""From the number of frames in a video to the numbers of those that make the clip."""

_NewWriter = Callable[[Sequence[int]], ClipWriter]


def decode_video(
    data: bytes,
    frames: Iterable[int] | None = None,
    *,
    size: Size | None = None,
    max_clip_bytes: int = MAX_CLIP_BYTES,
) -> NDArray[np.uint8]:
    """Decode a video file's bytes to upright RGB frames, as uint8 `(T, H, W, 3)`.

    Args:
        data: The whole file.
        frames: Frame numbers, in any order and with repeats; by default, all. Frame `i` is the
            `i`-th that decoding from the start gives, whatever the header says.
        size: The `(height, width)` to scale to.
        max_clip_bytes: The largest decoded clip. A larger one is refused.
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(
            f"data must be a video file's bytes, not {type(data).__name__}; "
            "`await read_bytes(path_or_url)` gives them"
        )
    size = None if size is None else _height_and_width(size)
    wanted = range if frames is None else _frame_numbers(frames)
    return decode_clip(bytes(data), wanted, lambda full: size or full, max_clip_bytes)


def decode_clip(
    data: bytes | LongVideo,
    frames: list[int] | Choose,
    scale: Scale,
    max_clip_bytes: int,
    *,
    start: float | None = None,
    end: float | None = None,
) -> Clip:
    """Decode the frames with these numbers, or those that a function chooses from the count.

    With `start` or `end`, in seconds after the first frame, only the frames from `start` up to
    `end` are counted and numbered. Raises ValueError if the video ends before `start`, or more
    than a second before `end`.
    """
    span = Span.of(start, end)
    with open_video(data, span) as video:
        new_writer = functools.partial(ClipWriter, video.size, scale, max_clip_bytes)
        if (timeline := video.timeline) is not None:
            with contextlib.suppress(TimelineMismatch):
                among = video.frames_in(span, timeline) if span else range(len(timeline))
                writer = new_writer(_chosen(frames, among))
                for number, frame in video.seek_frames(timeline, writer.numbers):
                    writer.offer(number, frame)
                return writer.clip()
        if span:
            frames = _chosen(frames, video.frames_in(span, None))
        return _in_sequence(video, frames, new_writer)


def _chosen(frames: list[int] | Choose, among: range) -> list[int]:
    places = frames(len(among)) if callable(frames) else frames
    _check_range(max(places), len(among))
    return [among[place] for place in places]


def _in_sequence(video: VideoReader, frames: list[int] | Choose, new_writer: _NewWriter) -> Clip:
    def fill(writer: ClipWriter, stop: int | None) -> int:
        count = 0
        for count, frame in enumerate(itertools.islice(video.all_frames(), stop), 1):
            writer.offer(count - 1, frame)
        if not count:
            raise ValueError("the video has no frames that can be decoded")
        return count

    if callable(frames):
        # Only decoding to the end gives the count, but a right guess saves a second pass.
        guess = video.likely_count
        writer = new_writer(frames(guess))
        if (count := fill(writer, None)) == guess:
            return writer.clip()
        frames = list(frames(count))
    writer = new_writer(frames)
    _check_range(writer.numbers[-1], fill(writer, writer.numbers[-1] + 1))
    return writer.clip()


def _height_and_width(size: Size) -> Size:
    with contextlib.suppress(TypeError, ValueError):
        height, width = map(operator.index, size)
        if height > 0 and width > 0:
            return height, width
    raise ValueError(f"size must be a positive (height, width), not {size!r}")


def _frame_numbers(frames: Iterable[int]) -> list[int]:
    try:
        numbers = [operator.index(number) for number in frames]
    except TypeError as error:
        raise TypeError(f"frames must be a sequence of whole frame numbers: {error}") from None
    if not numbers:
        raise ValueError("frames is empty; pass None for all frames")
    if min(numbers) < 0:
        raise IndexError(f"frame {min(numbers)} is out of range: frames are numbered from 0")
    return numbers


def _check_range(last: int, count: int) -> None:
    if last >= count:
        raise IndexError(f"frame {last} is out of range: the video has {count} frames")
