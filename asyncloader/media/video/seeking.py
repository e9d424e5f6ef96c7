"""A long video's packets, of which only those are read that the chosen frames need."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from asyncloader.media.video.container import format_of, only_stream, open_container, packets_of
from asyncloader.media.video.keyframe_heads import KeyframeHeads
from asyncloader.media.video.matroska import indexes_each_keyframe
from asyncloader.media.video.packets import Many
from asyncloader.media.video.parameter_sets import ParameterSets
from asyncloader.media.video.parts import LongVideo, VideoFile
from asyncloader.media.video.scan import PacketTable, scan, scan_span
from asyncloader.media.video.span import Span
from asyncloader.media.video.timeline import Run, TimelineMismatch

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

_SOUGHT_BY_BYTE = {"flv", "mpegts"}  # they have no index, and can be read from any packet on
_MOST_REORDERED = 17
_AROUND_A_PACKET = 4096  # for the container's own headers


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
        self._sets = ParameterSets(stream.codec_context)
        self._heads = KeyframeHeads(video, self._sets, format_of(container))
        table = video.table
        if span and is_partial:
            table, packets, head = self._scan_span(span, head), self._from_start(), []
        if table is None:
            packets, strays = itertools.chain(head, packets), list[int]()
            packets = self._heads.noting(packets, strays) if self._sets.exist else packets
            table = scan(video, container, stream, self._first, packets)
            table.strays = np.union1d(table.strays, np.array(strays, int))
            video.table = None if video.failure else table
        self._table = table
        self._last_start = self._checked_until = 0
        self.timeline, self.likely_count = table.timeline, table.likely_count

    def _scan_span(self, span: Span, head: list["Packet[VideoStream]"]) -> PacketTable | None:
        import av

        times = [time for packet in head if (time := packet.pts) is not None]
        if not self._first.is_keyframe or len(times) < len(head):
            return None
        with contextlib.suppress(av.FFmpegError):
            if min(times) == times[0]:
                table = scan_span(self._container, self._stream, span, times[0])
                if table and table.timeline:  # a still scene may have no B-frames of its own
                    table.timeline.reordered |= times != sorted(times)
                    if not self._needs_no_settings_between(times[0], int(table.timeline.times[0])):
                        return None
                return table
        return None

    def _needs_no_settings_between(self, first: int, last: int) -> bool:
        """Whether a Matroska file's keyframe at `last` does without those after `first`."""
        if not self._sets.exist or first == last:
            return True
        self._container.seek(last, stream=self._stream)
        keyframe = next(packets_of(self._container, self._stream), None)
        if keyframe is not None and keyframe.pts == last and self._sets.are_all_in(keyframe):
            return True
        if not indexes_each_keyframe(self._video):
            return False
        entries = self._stream.index_entries
        clusters = {e.timestamp: e.pos for e in entries if first < e.timestamp < last}
        self._heads.look_at_clusters(clusters)
        return clusters.keys() <= self._video.without_settings

    def _from_start(self) -> Iterator["Packet[VideoStream]"]:
        """No seek is as sure to give the same as the first time."""
        with open_container(VideoFile(self._video)) as container:
            yield from packets_of(container, only_stream(container, self._stream.index))

    def expect(self, runs: Sequence[Run]) -> None:
        self._last_start = runs[-1].start
        self._preload(runs)

    def _preload(self, runs: Sequence[Run]) -> None:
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
        assert self.timeline
        packets = self._between(run.start, run.stop)
        if not self._sets.exist:
            return [], packets
        first = next(packets)
        packets = itertools.chain([first], packets)
        if self._sets.are_all_in(first):
            return [], packets
        skipped = [self._first] if not passed and not self.timeline.begins_video(run) else []
        if not (earlier := self._with_settings(passed, run)):
            return skipped, packets
        self._preload(earlier)
        others = (self._between(start, stop) for start, stop, _ in earlier)
        return itertools.chain(skipped, *others), self._between(run.start, run.stop)

    def _with_settings(self, passed: int, run: Run) -> list[Run]:
        """The packets before a run, after the video's first, that may carry decoder settings.

        Each comes with those since its keyframe, as seeking lands only on keyframes.
        """
        assert self.timeline
        first = max(passed, int(self.timeline.begins_video(Run(0, 1, []))))
        # Those of later runs are fetched along, which saves each run a round trip.
        ahead = self.timeline.keyframes_between(max(first, self._checked_until), self._last_start)
        times, starts = self.timeline.times[ahead].tolist(), self._table.starts[ahead].tolist()
        self._heads.look_at_packets(dict(zip(times, starts, strict=True)))
        self._checked_until = self._last_start
        keyframes = self.timeline.keyframes_between(first, run.start)
        times = self.timeline.times[keyframes].tolist()
        plain, strays = self._video.without_settings, self._table.strays
        places = [place for place, time in zip(keyframes, times, strict=True) if time not in plain]
        places = sorted(places + strays[(first <= strays) & (strays < run.start)].tolist())
        groups = self.timeline.keyframes[self.timeline.keyframes.searchsorted(places, "right") - 1]
        last_places = dict(zip(groups.tolist(), places, strict=True))
        return [Run(start, last + 1, []) for start, last in last_places.items()]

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
        yield self._from_start()
