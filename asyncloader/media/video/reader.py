"""A video file's frames by number, with no more decoding than they need."""

import contextlib
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from asyncloader.media.video.length import stated_length
from asyncloader.media.video.span import Span
from asyncloader.media.video.timeline import Run, Timeline
from asyncloader.runtime.extras import import_extra

if TYPE_CHECKING:
    from av import Packet, VideoCodecContext, VideoFrame, VideoStream
    from av.container import InputContainer

MAX_FRAME_PIXELS = 1 << 27

_DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS)}
# A playlist passed off as a video must not make FFmpeg open the files or URLs that it names.
_CONTAINER_OPTIONS = {"protocol_whitelist": "none"}
_INTRA_PICTURE = 1


class TimelineMismatch(Exception):
    """The decoder's output contradicts the timeline, which therefore cannot be trusted."""


class VideoReader:
    """Holds the compressed packets of a file's video stream, so seeking is choosing among them.

    Unlike a container's own seeking, that lands on the right packet in every format.
    """

    def __init__(self, container: "InputContainer", data: bytes) -> None:
        stream = _moving_stream(container)
        if stream is None:
            raise ValueError(f"the file ({container.format.long_name}) has no video stream")
        if stream.codec_context is None:
            raise ValueError("the installed PyAV has no decoder for the video's codec")
        self._decoder: VideoCodecContext = stream.codec_context
        self._decoder.thread_count = 1  # a loader keeps every CPU busy with a clip of its own
        self._decoder.options = dict(_DECODER_OPTIONS)
        self.size = (self._decoder.height, self._decoder.width)
        self._tick_seconds = float(stream.time_base or 0)
        self._frame_seconds = 1 / float(stream.guessed_rate or stream.average_rate or math.inf)

        if len(index := stream.index_entries):
            _require_length(data, index[-1].pos + index[-1].size)
        self._packets: list[Packet[VideoStream]] = []
        # After the last packet, PyAV trips over any stream that began midway through the file.
        with contextlib.suppress(IndexError):
            self._packets.extend(packet for packet in container.demux(stream) if packet.size)
        if not self._packets:
            raise ValueError("the video has no frames")
        self.timeline = Timeline.of(self._packets, self._decoder, container.format.name)

    @property
    def likely_count(self) -> int:
        """The number of frames if each packet gives one."""
        return sum(not packet.is_discard for packet in self._packets)

    def all_frames(self) -> Iterator["VideoFrame"]:
        """The sequential decode, which defines the frames' numbers."""
        self._decoder.skip_frame = "DEFAULT"
        self._decoder.flush_buffers()
        for packet in itertools.chain(self._packets, [None]):
            yield from self._decode(packet)

    def frames_in(self, span: Span, timeline: Timeline | None) -> range:
        """The numbers of a span's frames. Without a timeline, that takes decoding them."""
        if timeline is None:
            ticks = [frame.pts for frame in self.all_frames()]
        else:
            ticks = timeline.times[timeline.positions].tolist()
        if not ticks:
            raise ValueError("the video has no frames that can be decoded")
        stamps = np.array(ticks, float)  # a missing one becomes NaN
        if self._tick_seconds and len(stamps) > 1 and (np.diff(stamps) > 0).all():
            times = (stamps - stamps[0]) * self._tick_seconds
            return span.frames(times, max(self._frame_seconds, float(np.median(np.diff(times)))))
        if not self._frame_seconds:
            raise ValueError("the video has neither timestamps nor a frame rate to find a time by")
        return span.frames(np.arange(len(ticks)) * self._frame_seconds, self._frame_seconds)

    def seek_frames(
        self, timeline: Timeline, numbers: Sequence[int]
    ) -> Iterator[tuple[int, "VideoFrame"]]:
        """These frames, whose numbers must be ascending, from the keyframes nearest to them."""
        passed = 0
        for run in timeline.runs(numbers):
            self._decoder.flush_buffers()
            self._pass_over(timeline, passed, run.start)
            try:
                yield from self._decode_run(timeline, run)
            except ValueError as error:  # damage or a false keyframe: a sequential decode tells
                raise TimelineMismatch from error
            passed = run.stop

    def _pass_over(self, timeline: Timeline, start: int, stop: int) -> None:
        """Show the decoder the headers in skipped keyframes, on which later frames may depend."""
        if self._decoder.name in ("h264", "hevc"):
            self._decoder.skip_frame = "ALL"
            first, last = timeline.keyframes.searchsorted([start, stop])
            for position in timeline.keyframes[first:last]:
                self._decoder.decode(self._packets[position])

    def _decode_run(self, timeline: Timeline, run: Run) -> Iterator[tuple[int, "VideoFrame"]]:
        times = timeline.times[timeline.positions[run.numbers]].tolist()
        wanted: dict[int | None, int] = dict(zip(times, run.numbers, strict=True))
        previous = None
        for frame in self._feed(run, set(times)):
            if previous is None:
                consistent = run.start == 0 or self._is_fresh_start(frame, run)
            else:
                consistent = frame.pts is not None and frame.pts > previous
            # Fields may have a packet each, and a remuxer may have lost the order of B-frames.
            order_lost = self._decoder.has_b_frames and not timeline.reordered
            if not consistent or frame.interlaced_frame or order_lost:
                raise TimelineMismatch
            previous = frame.pts
            if previous in wanted:
                yield wanted.pop(previous), frame
        if wanted:
            raise TimelineMismatch

    def _is_fresh_start(self, frame: "VideoFrame", run: Run) -> bool:
        """Whether the packet marked as a keyframe really needs nothing that came before it."""
        is_key = frame.key_frame and frame.pict_type == _INTRA_PICTURE
        return is_key and frame.pts == self._packets[run.start].pts

    def _feed(self, run: Run, wanted_times: set[int]) -> Iterator["VideoFrame"]:
        decoder = self._decoder
        can_skip = _can_skip_unreferenced(decoder)
        decoder.skip_frame = "DEFAULT"
        yield from self._decode(self._packets[run.start])
        for packet in self._packets[run.start + 1 : run.stop]:
            if can_skip:
                decoder.skip_frame = "DEFAULT" if packet.pts in wanted_times else "NONREF"
            yield from self._decode(packet)
        yield from self._decode(None)

    def _decode(self, packet: "Packet[VideoStream] | None") -> list["VideoFrame"]:
        frames = self._decoder.decode(packet)
        for frame in frames:
            if frame.is_corrupt:  # FFmpeg painted over the damage, and later frames inherit it
                raise ValueError(f"the video is damaged at timestamp {frame.pts}")
        return frames


def _moving_stream(container: "InputContainer") -> "VideoStream | None":
    """FFmpeg presents cover art as a video stream of one frame."""
    from av.stream import Disposition

    best = cast("VideoStream | None", container.streams.best("video"))
    streams = [best, *container.streams.video] if best else []
    return next((s for s in streams if not s.disposition & Disposition.attached_pic), None)


def _can_skip_unreferenced(decoder: "VideoCodecContext") -> bool:
    """Whether leaving out the frames that are marked as unreferenced changes no other frame."""
    if decoder.name == "hevc":  # its mark holds only within one temporal layer
        record = decoder.extradata or b""
        return len(record) > 21 and record[0] == 1 and record[21] >> 3 & 7 == 1
    return decoder.name in ("h264", "mpeg2video", "mpeg4")


@contextlib.contextmanager
def open_video(data: bytes) -> Iterator[VideoReader]:
    """A reader of a video file's bytes. Within the block, FFmpeg's errors become ValueError."""
    av = import_extra("av", extra="video", needed_for="decoding video")
    if not data:
        raise ValueError("cannot decode the video: the file is empty")
    _require_length(data, stated_length(data))
    try:
        with av.open(
            io.BytesIO(data),
            "r",
            options=_DECODER_OPTIONS,
            container_options=_CONTAINER_OPTIONS,
            buffer_size=1 << 18,
            # PyAV 18, the last for Python 3.11, otherwise refuses a title that is not UTF-8.
            **{"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {},
        ) as container:
            yield VideoReader(container, data)
        return
    except av.FFmpegError as error:
        reason = error.strerror  # the rest of it may hold FFmpeg's log, which quotes the file
    raise ValueError(f"cannot decode the video of {len(data):,} bytes: {reason}")


def _require_length(data: bytes, end: int) -> None:
    if end > len(data):
        raise ValueError(f"the video is truncated: it has {len(data)} of {end} bytes or more")
