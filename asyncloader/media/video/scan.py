"""Which packets a long video has, found from as little of the file as will tell."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from asyncloader.media.video.container import format_of, open_container, packets_of
from asyncloader.media.video.length import mp4_boxes
from asyncloader.media.video.parts import LongVideo, VideoFile
from asyncloader.media.video.span import Span
from asyncloader.media.video.timeline import Timeline

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

MOST_PACKETS = 5_000_000

# Times and flags as the index has them: a parser would make others of the zeros.
_INDEX_ONLY = {
    "fflags": "+noparse+nofillin",
    "probesize": "32",
    "skip_estimate_duration_from_pts": "1",
}


class PacketInfo(NamedTuple):
    pts: int | None
    pos: int | None
    size: int
    is_keyframe: bool
    is_discard: bool


class PacketTable:
    """All that is known of the packets without their content. It never changes."""

    def __init__(self, packets: list[PacketInfo], timeline: Timeline | None) -> None:
        self.timeline = timeline
        self.likely_count = sum(not packet.is_discard for packet in packets)
        known = packets if timeline else ()
        self.starts = np.array([-1 if p.pos is None else p.pos for p in known], np.int64)
        self.sizes = np.array([packet.size for packet in known], np.int32)


def scan(
    video: LongVideo,
    container: "InputContainer",
    stream: "VideoStream",
    packets: Iterable["Packet[VideoStream]"],
) -> PacketTable:
    """From an MP4's or an AVI's index. Any other file is read through, as `packets`."""
    kind, trusted = format_of(container), True
    found: list[PacketInfo] = []
    if kind == "mov":
        found, trusted = _from_mp4(video, stream.index)
    elif kind == "avi":
        found = _from_avi(video, stream)
    if not found:
        found, trusted = _described(packets)
    if not found:
        raise ValueError("the video has no frames")
    return PacketTable(found, Timeline.of(found, stream.codec_context, kind) if trusted else None)


def scan_span(
    container: "InputContainer", stream: "VideoStream", span: Span, first_time: int
) -> PacketTable | None:
    """Only the groups of frames that a span touches, for a format whose clock never goes back."""
    tick = float(stream.time_base or 0)
    start = first_time + int(span.start / tick) - 1
    end = np.inf if span.end is None else first_time + span.end / tick
    container.seek(max(start, first_time), stream=stream)
    found, trusted = _described(_through(packets_of(container, stream), end))
    if not (found and trusted) or (keyframe_time := found[0].pts) is None:
        return None
    if keyframe_time > max(start, first_time):
        return None
    # Frames that are stored after the keyframe but shown before it belong to the group before.
    found = [p._replace(is_discard=(p.pts or 0) < keyframe_time or p.is_discard) for p in found]
    timeline = Timeline.of(found, stream.codec_context, format_of(container))
    if timeline:
        timeline.first_time = first_time
    return PacketTable(found, timeline) if timeline else None


def _through(
    packets: Iterator["Packet[VideoStream]"], end: float
) -> Iterator["Packet[VideoStream]"]:
    """Up to the first keyframe that is past `end`, and the frames that are shown before it."""
    for packet in packets:
        yield packet
        if packet.is_keyframe and (last := packet.pts or 0) >= end:
            yield from itertools.takewhile(lambda later: (later.pts or 0) < last, packets)
            return


def _described(packets: Iterable["Packet[VideoStream]"]) -> tuple[list[PacketInfo], bool]:
    """Also whether the decoder's settings stay the same, so that it can start anywhere."""
    found, steady = [], True
    for packet in itertools.islice(packets, MOST_PACKETS + 1):
        is_keyframe = packet.is_keyframe
        found.append(
            PacketInfo(packet.pts, packet.pos, packet.size, is_keyframe, packet.is_discard)
        )
        if is_keyframe and len(found) > 1 and packet.has_sidedata("new_extradata"):
            steady = False
    if len(found) > MOST_PACKETS:
        raise ValueError(f"the video has more than {MOST_PACKETS:,} frames; split it")
    return found, steady


def _from_mp4(video: LongVideo, number: int) -> tuple[list[PacketInfo], bool]:
    """FFmpeg tells when a frame is shown only with its packet, so it is given empty ones."""
    import av

    contents = [box.content for box in mp4_boxes(video) if box.kind == b"mdat"]
    with (
        contextlib.suppress(av.FFmpegError, IndexError),
        open_container(VideoFile(video, contents), "mov", _INDEX_ONLY) as container,
    ):
        stream = only_stream(container, number)
        found, steady = _described(packets_of(container, stream))
        if len(found) == len(stream.index_entries):
            return found, steady
    return [], True


def _from_avi(video: LongVideo, stream: "VideoStream") -> list[PacketInfo]:
    """Without an index in the file, FFmpeg lists just the packets that it has seen."""
    entries = stream.index_entries
    if not 0 < len(entries) <= MOST_PACKETS:
        return []
    if entries[-1].timestamp + 1 != stream.frames or entries[-1].pos < len(video) / 2:
        return []
    return [PacketInfo(e.timestamp, e.pos, e.size, e.is_keyframe, False) for e in entries]


def only_stream(container: "InputContainer", number: int) -> "VideoStream":
    """The others are switched off, so that their packets are not read."""
    from av import VideoStream
    from av.stream import Discard

    for stream in container.streams:
        if stream.index != number:
            stream.discard = Discard.all
    wanted = container.streams[number]
    if not isinstance(wanted, VideoStream):
        raise IndexError(f"stream {number} is no video")
    return wanted
