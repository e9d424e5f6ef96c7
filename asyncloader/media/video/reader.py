"""A video file's frames by number, with no more decoding than they need."""

import contextlib
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from asyncloader.media.video.container import (
    DECODER_OPTIONS,
    moving_stream,
    only_stream,
    open_container,
    packets_of,
)
from asyncloader.media.video.length import stated_length
from asyncloader.media.video.mp4 import Bytes, index_span
from asyncloader.media.video.packets import HeldPackets, Many, Packets
from asyncloader.media.video.parameter_sets import ParameterSets
from asyncloader.media.video.parts import LongVideo, VideoFile
from asyncloader.media.video.seeking import SoughtPackets
from asyncloader.media.video.span import Span
from asyncloader.media.video.timeline import Run, Timeline, TimelineMismatch
from asyncloader.runtime.extras import import_extra

if TYPE_CHECKING:
    from av import Packet, VideoCodecContext, VideoFrame, VideoStream
    from av.container import InputContainer

_INTRA_PICTURE = 1


class VideoReader:
    """With a `span`, the timeline of a long video may hold little more than the span's frames."""

    def __init__(
        self, container: "InputContainer", data: bytes | LongVideo, span: Span | None
    ) -> None:
        stream = moving_stream(container)
        self._data, self._stream_number = data, stream.index
        self._decoder = _decoder_of(stream)
        self.size = (self._decoder.height, self._decoder.width)
        self._tick_seconds = float(stream.time_base or 0)
        self._frame_seconds = 1 / float(stream.guessed_rate or stream.average_rate or math.inf)

        if len(index := stream.index_entries):
            _require_length(data, index[-1].pos + index[-1].size)
        self._packets: Packets
        if isinstance(data, LongVideo):
            self._packets = SoughtPackets(data, container, stream, span)
        else:
            self._packets = HeldPackets(container, stream)
        self.timeline, self.likely_count = self._packets.timeline, self._packets.likely_count

    def all_frames(self) -> Iterator["VideoFrame"]:
        """The sequential decode, which defines the frames' numbers."""
        # Flushing would not do: a decoder keeps the settings that it met last.
        with _open(self._data) as container:
            stream = only_stream(container, self._stream_number)
            self._decoder = _decoder_of(stream)
            for packet in itertools.chain(packets_of(container, stream), [None]):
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
        first = None if timeline is None else timeline.first_time
        has_times = first is not None or (len(stamps) > 1 and (np.diff(stamps) > 0).all())
        if self._tick_seconds and has_times:
            times = (stamps - (stamps[0] if first is None else first)) * self._tick_seconds
            usual = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
            return span.frames(times, max(self._frame_seconds, usual))
        if not self._frame_seconds:
            raise ValueError("the video has neither timestamps nor a frame rate to find a time by")
        return span.frames(np.arange(len(ticks)) * self._frame_seconds, self._frame_seconds)

    def seek_frames(
        self, timeline: Timeline, numbers: Sequence[int]
    ) -> Iterator[tuple[int, "VideoFrame"]]:
        """These frames, whose numbers must be ascending, from the keyframes nearest to them."""
        passed, runs = 0, list(timeline.runs(numbers))
        self._packets.expect(runs)
        for run in runs:
            self._decoder.flush_buffers()
            skipped, packets = self._packets.of_run(run, passed)
            try:
                self._pass_over(skipped)
                yield from self._decode_run(timeline, run, packets)
            except ValueError as error:  # damage or a false keyframe: a sequential decode tells
                raise TimelineMismatch from error
            passed = run.stop

    def _pass_over(self, skipped: Many) -> None:
        """Show the decoder the settings in these packets, on which later frames may depend."""
        import av

        decoder = self._decoder
        for packet in skipped:
            decoder.skip_frame = "ALL"
            decoder.decode(packet)
            # Before PyAV 19, HEVC's decoder skips a packet's settings along with its picture.
            if decoder.name == "hevc" and (head := ParameterSets(decoder).before_picture(packet)):
                decoder.skip_frame = "DEFAULT"
                decoder.decode(av.Packet(head))

    def _decode_run(
        self, timeline: Timeline, run: Run, packets: Many
    ) -> Iterator[tuple[int, "VideoFrame"]]:
        times = timeline.times[timeline.positions[run.numbers]].tolist()
        wanted: dict[int | None, int] = dict(zip(times, run.numbers, strict=True))
        previous = None
        for frame in self._feed(packets, set(times)):
            if previous is None:
                is_fresh = _is_fresh_start(frame, int(timeline.times[run.start]))
                consistent = is_fresh or timeline.begins_video(run)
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

    def _feed(self, packets: Many, wanted_times: set[int]) -> Iterator["VideoFrame"]:
        decoder = self._decoder
        can_skip = _can_skip_unreferenced(decoder)
        decoder.skip_frame = "DEFAULT"
        for position, packet in enumerate(packets):
            if can_skip and position:
                decoder.skip_frame = "DEFAULT" if packet.pts in wanted_times else "NONREF"
            yield from self._decode(packet)
        yield from self._decode(None)

    def _decode(self, packet: "Packet[VideoStream] | None") -> list["VideoFrame"]:
        frames = self._decoder.decode(packet)
        for frame in frames:
            if frame.is_corrupt:  # FFmpeg painted over the damage, and later frames inherit it
                raise ValueError(f"the video is damaged at timestamp {frame.pts}")
        return frames


def _open(data: bytes | LongVideo) -> "InputContainer":
    return open_container(VideoFile(data) if isinstance(data, LongVideo) else io.BytesIO(data))


def _decoder_of(stream: "VideoStream") -> "VideoCodecContext":
    decoder = stream.codec_context
    decoder.thread_count = 1  # a loader keeps every CPU busy with a clip of its own
    decoder.options = dict(DECODER_OPTIONS)
    return decoder


def _is_fresh_start(frame: "VideoFrame", time: int) -> bool:
    """Whether the packet marked as a keyframe really needs nothing that came before it."""
    return frame.key_frame and frame.pict_type == _INTRA_PICTURE and frame.pts == time


def _can_skip_unreferenced(decoder: "VideoCodecContext") -> bool:
    """Whether leaving out the frames that are marked as unreferenced changes no other frame."""
    if decoder.name == "hevc":  # its mark holds only within one temporal layer
        record = decoder.extradata or b""
        return len(record) > 21 and record[0] == 1 and record[21] >> 3 & 7 == 1
    return decoder.name in ("h264", "mpeg2video", "mpeg4")


@contextlib.contextmanager
def open_video(data: bytes | LongVideo, span: Span | None = None) -> Iterator[VideoReader]:
    """A reader of a video file. Within the block, FFmpeg's errors become ValueError."""
    av = import_extra("av", extra="video", needed_for="decoding video")
    if not len(data):
        raise ValueError("cannot decode the video: the file is empty")
    if isinstance(data, LongVideo) and data[4:8] == b"ftyp":
        data.parts.preload([index_span(data)])
    _require_length(data, stated_length(data))
    try:
        with _open(data) as container:
            yield VideoReader(container, data, span)
        return
    except av.FFmpegError as error:
        reason = error.strerror  # the rest of it may hold FFmpeg's log, which quotes the file
    finally:
        if isinstance(data, LongVideo) and data.failure:
            raise data.failure from None
    raise ValueError(f"cannot decode the video of {len(data):,} bytes: {reason}")


def _require_length(data: Bytes, end: int) -> None:
    if end > len(data):
        raise ValueError(f"the video is truncated: it has {len(data)} of {end} bytes or more")
