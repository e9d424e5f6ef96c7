"""A long video's packets, of which only those are read that the chosen frames need."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from asyncloader.media.video.container import format_of, only_stream, open_container, packets_of
from asyncloader.media.video.packets import Many
from asyncloader.media.video.parts import LongVideo, VideoFile
from asyncloader.media.video.scan import PacketTable, scan, scan_span
from asyncloader.media.video.span import Span
from asyncloader.media.video.timeline import Run, TimelineMismatch

if TYPE_CHECKING:
    from av import Packet, VideoCodecContext, VideoStream
    from av.container import InputContainer

_SOUGHT_BY_BYTE = {"flv", "mpegts"}  # they have no index, and can be read from any packet on
_MOST_REORDERED = 17
_AROUND_A_PACKET = 4096  # for the container's own headers
_START_CODE = re.compile(b"\0\0\1")
_HEADERS_BYTES = 1 << 14


class SoughtPackets:
    """Each packet that a seek gives is held against the table, so a wrong landing is noticed."""

    def __init__(
        self,
        video: LongVideo,
        container: "InputContainer",
        stream: "VideoStream",
        span: Span | None,
    ) -> None:
        self._video, self._container = video, container
        self._stream = only_stream(container, stream.index)
        packets = packets_of(container, stream)
        is_partial = span is not None and video.table is None and format_of(container) == "matroska"
        head = list(itertools.islice(packets, _MOST_REORDERED if is_partial else 1))
        if not head:
            raise ValueError("the video has no frames")
        self._first = head[0]
        self._has_headers_inside = _carries_headers(self._first, stream.codec_context)
        table = video.table
        if span and is_partial:
            table, packets, head = self._scan_span(span, head), self.from_start(), []
        if table is None:
            table = scan(video, container, stream, self._first, itertools.chain(head, packets))
            video.table = None if video.failure else table
        self._table = table
        self.timeline, self.likely_count = table.timeline, table.likely_count

    def _scan_span(self, span: Span, head: list["Packet[VideoStream]"]) -> PacketTable | None:
        import av

        times = [time for packet in head if (time := packet.pts) is not None]
        if self._has_headers_inside or not self._first.is_keyframe or len(times) < len(head):
            return None
        with contextlib.suppress(av.FFmpegError):
            if min(times) == times[0]:
                table = scan_span(self._container, self._stream, span, times[0])
                if table and table.timeline:  # a still scene may have no B-frames of its own
                    table.timeline.reordered |= times != sorted(times)
                return table
        return None

    def from_start(self) -> Iterator["Packet[VideoStream]"]:
        """No seek is as sure to give the same as the first time."""
        with open_container(VideoFile(self._video)) as container:
            yield from packets_of(container, only_stream(container, self._stream.index))

    def expect(self, runs: Sequence[Run]) -> None:
        starts, sizes = self._table.starts, self._table.sizes
        self._video.parts.preload(
            range(max(start - _AROUND_A_PACKET, 0), start + size + _AROUND_A_PACKET)
            for run in runs
            for start, size in zip(
                starts[run.start : run.stop].tolist(),
                sizes[run.start : run.stop].tolist(),
                strict=True,
            )
            if start >= 0
        )

    def of_run(self, run: Run, passed: int) -> tuple[Many, Many]:
        """Only a stream that begins with headers among its frames is expected to have more."""
        assert self.timeline
        skipped = [self._first] if not passed and not self.timeline.begins_video(run) else []
        packets = self._between(run.start, run.stop)
        if not self._has_headers_inside:
            return skipped, packets
        first = next(packets)
        if _carries_headers(first, self._stream.codec_context):
            return skipped, itertools.chain([first], packets)
        keyframes = self.timeline.keyframes_between(passed, run.start)
        self.expect([Run(position, position + 1, []) for position in keyframes])
        others = (next(self._between(position, position + 1)) for position in keyframes)
        return others, self._between(run.start, run.stop)

    def _between(self, start: int, stop: int) -> Iterator["Packet[VideoStream]"]:
        assert self.timeline
        times, sizes = self.timeline.times[start:stop], self._table.sizes[start:stop]
        packets = self._from(start)
        for time, size in zip(times.tolist(), sizes.tolist(), strict=True):
            packet = next(packets, None)
            if packet is None or packet.pts != time or packet.size != size:
                raise TimelineMismatch
            yield packet

    def _from(self, keyframe: int) -> Iterator["Packet[VideoStream]"]:
        assert self.timeline
        time = int(self.timeline.times[keyframe])
        for packets in self._approaches(keyframe):
            # No packet before a keyframe is shown after it.
            for packet in packets:
                if packet.pts == time:
                    return itertools.chain([packet], packets)
                if packet.pts is None or packet.pts > time:
                    break
        raise TimelineMismatch

    def _approaches(self, keyframe: int) -> Iterator[Iterator["Packet[VideoStream]"]]:
        """Ways to get to a keyframe or before it, the cheapest first."""
        import av

        assert self.timeline
        for position in [keyframe, *self.timeline.keyframes_between(0, keyframe)[-1:]]:
            start = int(self._table.starts[position])
            try:
                if start >= 0 and format_of(self._container) in _SOUGHT_BY_BYTE:
                    self._container.seek(start, unsupported_byte_offset=True)
                else:
                    self._container.seek(int(self.timeline.times[position]), stream=self._stream)
            except av.FFmpegError:
                continue
            yield packets_of(self._container, self._stream)
        yield self.from_start()


def _carries_headers(packet: "Packet[VideoStream]", decoder: "VideoCodecContext") -> bool:
    """Whether an H.264 or HEVC packet has a picture parameter set of its own."""
    if decoder.name not in ("h264", "hevc"):
        return False
    data, record = bytes(memoryview(packet)[:_HEADERS_BYTES]), decoder.extradata or b""
    width_at = 4 if decoder.name == "h264" else 21
    if record[:1] == b"\1" and len(record) > width_at:  # each unit comes after its length
        width, starts, at = (record[width_at] & 3) + 1, [], 0
        while at + width < len(data):
            starts.append(at + width)
            at += width + int.from_bytes(data[at : at + width])
    else:
        starts = [code.end() for code in _START_CODE.finditer(data[:-1])]
    if decoder.name == "h264":
        return any(data[start] & 0x1F == 8 for start in starts)
    return any(data[start] >> 1 & 0x3F == 34 for start in starts)
