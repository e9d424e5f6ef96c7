"""Which of a long video's keyframes have no decoder settings, told from their first bytes."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from asyncloader.media.video.matroska import frames_at
from asyncloader.media.video.packets import Many
from asyncloader.media.video.parameter_sets import HEAD_BYTES, ParameterSets
from asyncloader.media.video.parts import LongVideo

if TYPE_CHECKING:
    from av import Packet, VideoStream

_MOST_AT_ONCE = 4096
_AVI_FRAME_CHUNKS = (b"dc", b"db")


class KeyframeHeads:
    """Fills `video.without_settings`. A keyframe that is not in it has to be read whole."""

    def __init__(self, video: LongVideo, sets: ParameterSets, container_name: str) -> None:
        self._video, self._sets, self._container_name = video, sets, container_name

    def noting(self, packets: Many, strays: list[int]) -> Iterator["Packet[VideoStream]"]:
        """For packets that are read anyway. Others than keyframes with settings go in `strays`."""
        for position, packet in enumerate(packets):
            if not self._sets.are_absent(packet):
                if not packet.is_keyframe:
                    strays.append(position)
            elif packet.is_keyframe and packet.pts is not None:
                self._video.without_settings.add(packet.pts)
            yield packet

    def look_at_packets(self, starts: Mapping[int, int]) -> None:
        """`starts` has keyframes' places by their times. Only an MP4's and an AVI's are exact."""
        if self._container_name in ("mov", "avi"):
            for time, head in self._heads(starts):
                is_chunk = self._container_name == "avi" and head[2:4] in _AVI_FRAME_CHUNKS
                if self._sets.are_absent(head[8:] if is_chunk else head):
                    self._video.without_settings.add(time)

    def look_at_clusters(self, starts: Mapping[int, int]) -> None:
        """`starts` has the places of a Matroska file's clusters, by their keyframes' times."""
        for time, head in self._heads(starts):
            data = _WithHead(self._video, starts[time], head)
            for frame in frames_at(data, starts[time], time):
                if self._is_plain_picture(data, frame, starts[time] + len(head)):
                    self._video.without_settings.add(time)
                    break

    def _is_plain_picture(self, data: "_WithHead", frame: range, head_end: int) -> bool:
        """Sound may have the same time, but does not begin with a length that fits its frame."""
        length = int.from_bytes(data[frame.start : frame.start + 4])
        stops = (min(stop, frame.stop) for stop in (head_end, frame.start + 4 * HEAD_BYTES))
        heads = (data[frame.start : stop] for stop in stops)
        return length < len(frame) and any(map(self._sets.are_absent, heads))

    def _heads(self, starts: Mapping[int, int]) -> Iterator[tuple[int, bytes]]:
        known, size = self._video.without_settings, len(self._video)
        times = [time for time, start in starts.items() if time not in known and 0 <= start < size]
        for first in range(0, len(times), _MOST_AT_ONCE):
            some = times[first : first + _MOST_AT_ONCE]
            spans = [range(starts[time], min(starts[time] + HEAD_BYTES, size)) for time in some]
            yield from zip(some, self._video.parts.read_exactly(spans), strict=True)


class _WithHead:
    """A video's bytes, of which those from `start` on have been fetched already."""

    def __init__(self, video: LongVideo, start: int, head: bytes) -> None:
        self._video, self._start, self._head = video, start, head

    def __len__(self) -> int:
        return len(self._video)

    def __getitem__(self, span: slice) -> bytes:
        if self._start <= span.start and span.stop <= self._start + len(self._head):
            return self._head[span.start - self._start : span.stop - self._start]
        return self._video[span]
