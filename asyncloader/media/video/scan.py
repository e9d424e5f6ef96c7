"""Which packets a long video has, found from as little of the file as will tell."""

import contextlib
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from asyncloader.media.video.container import format_of, only_stream, open_container, packets_of
from asyncloader.media.video.mp4 import boxes
from asyncloader.media.video.mp4_tables import TrackTables
from asyncloader.media.video.parts import LongVideo, VideoFile
from asyncloader.media.video.span import Span
from asyncloader.media.video.timeline import NO_TIME, Listing, Timeline

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer
    from av.index import IndexEntry

MOST_PACKETS = 5_000_000

_COMPARED_AT_EACH_END = 32
_KEYFRAME, _DISCARD = 1, 2  # the flags of an entry in FFmpeg's index
# Times and flags as the index has them: a parser would make others of the zeros.
_INDEX_ONLY = {"fflags": "+noparse+nofillin", "probesize": "32"}


class PacketTable:
    """All that is known of the packets without their content."""

    def __init__(self, listing: Listing, timeline: Timeline | None) -> None:
        self.timeline = timeline
        self.likely_count = int((~listing.is_discard).sum())
        kept = slice(None if timeline else 0)
        self.starts, self.sizes = listing.starts[kept].copy(), listing.sizes[kept].astype(np.int32)
        self.strays = np.flatnonzero((listing.is_keyframe & listing.is_discard)[1:]) + 1
        """The packets, besides the timeline's keyframes, that may carry decoder settings."""


def scan(
    video: LongVideo,
    container: "InputContainer",
    stream: "VideoStream",
    first: "Packet[VideoStream]",
    packets: Iterable["Packet[VideoStream]"],
) -> PacketTable:
    """From an MP4's or an AVI's index. Any other file is read through, as `packets`."""
    kind, listing = format_of(container), None
    _check_count(len(stream.index_entries))
    if kind == "mov":
        listing = _from_mp4(video, stream, first) or _from_empty_packets(video, stream.index)
    elif kind == "avi":
        listing = _from_avi(video, stream)
    listing = listing or _listed(packets)
    return PacketTable(listing, Timeline.of(listing, stream.codec_context, kind))


def scan_span(
    container: "InputContainer", stream: "VideoStream", span: Span, first_time: int
) -> PacketTable | None:
    """Only the groups of frames that a span touches, for a format whose clock never goes back."""
    tick = float(stream.time_base or 0)
    start = max(first_time + int(min(span.start / tick, 2.0**60)) - 1, first_time)
    end = np.inf if span.end is None else first_time + span.end / tick
    container.seek(start, stream=stream)
    listing = _listed(_through(packets_of(container, stream), end))
    if not len(listing.times) or listing.times[0] > start:
        return None
    # Frames that are stored after the keyframe but shown before it belong to the group before.
    listing.is_discard[listing.times < listing.times[0]] = True
    if (timeline := Timeline.of(listing, stream.codec_context, format_of(container))) is None:
        return None
    timeline.first_time = first_time
    return PacketTable(listing, timeline)


def _through(
    packets: Iterator["Packet[VideoStream]"], end: float
) -> Iterator["Packet[VideoStream]"]:
    """Up to the first keyframe that is past `end`, and the frames that are shown before it."""
    last = None
    for packet in packets:
        time = packet.pts or 0
        if last is not None and time > last:
            return
        if last is None and packet.is_keyframe and time >= end:
            last = time
        yield packet


def _listed(packets: Iterable["Packet[VideoStream]"]) -> Listing:
    """Where the decoder's settings change, it cannot start just anywhere, so times are no help."""
    changes = False

    def noting_changes() -> Iterator["Packet[VideoStream]"]:
        nonlocal changes
        for number, packet in enumerate(itertools.islice(packets, MOST_PACKETS + 1)):
            if number and packet.is_keyframe and packet.has_sidedata("new_extradata"):
                changes = True
            yield packet

    listing = Listing.of(noting_changes())
    _check_count(len(listing.times))
    if changes:
        listing.times[:] = NO_TIME
    return listing


def _check_count(packets: int) -> None:
    if packets > MOST_PACKETS:
        raise ValueError(f"the video has more than {MOST_PACKETS:,} frames; split it")


def _indexed(entries: Iterable["IndexEntry"]) -> Listing:
    """FFmpeg's index, whose times are those of decoding."""
    rows = map(operator.attrgetter("timestamp", "pos", "size", "flags"), entries)
    numbers = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
    times, starts, sizes, flags = numbers.reshape(-1, 4).T
    return Listing(times, starts, sizes, flags & _KEYFRAME > 0, flags & _DISCARD > 0)


def _from_mp4(
    video: LongVideo, stream: "VideoStream", first: "Packet[VideoStream]"
) -> Listing | None:
    """For the usual file, whose index has each of its packets once and in order."""
    if not (count := len(stream.index_entries)) or first.pts is None:
        return None
    tables = TrackTables(video, stream.index, count)
    if (delays := tables.showing_delays()) is None:
        return None
    # FFmpeg's index gives one entry at a time, which takes as long as decoding a small clip.
    if (listing := tables.listing()) is None or not _has_the_same_ends(listing, stream):
        listing = _indexed(stream.index_entries)
    if not (listing.sizes.all() and (np.diff(listing.starts) > 0).all()):
        return None
    times = listing.times + delays
    return listing._replace(times=times - times[0] + first.pts)


def _has_the_same_ends(listing: Listing, stream: "VideoStream") -> bool:
    """As FFmpeg's index. That is where a single edit hides or drops packets."""
    places = range(len(listing.times))
    ends = [*places[:_COMPARED_AT_EACH_END], *places[-_COMPARED_AT_EACH_END:]]
    index = _indexed(stream.index_entries[place] for place in ends)
    index = index._replace(times=index.times - index.times[0])
    return all(map(np.array_equal, index, (column[ends] for column in listing)))


def _from_empty_packets(video: LongVideo, number: int) -> Listing | None:
    """With fragments or edits, FFmpeg must work out the times. It does so on zeros just as well."""
    import av

    contents = [box.content for box in boxes(video) if box.kind == b"mdat"]
    with (
        contextlib.suppress(av.FFmpegError, IndexError),
        open_container(VideoFile(video, contents), "mov", _INDEX_ONLY) as container,
    ):
        stream = only_stream(container, number)
        listing = _listed(packets_of(container, stream))
        if 0 < len(listing.times) == len(stream.index_entries):
            return listing
    return None


def _from_avi(video: LongVideo, stream: "VideoStream") -> Listing | None:
    """Without an index in the file, FFmpeg lists just the packets that it has seen."""
    if not len(entries := stream.index_entries):
        return None
    is_whole = entries[-1].timestamp + 1 == stream.frames and entries[-1].pos > len(video) / 2
    return _indexed(entries) if is_whole else None
