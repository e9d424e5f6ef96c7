"""The decoder settings that H.264 and HEVC may put before any frame, and that hold from then."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from av import Packet, VideoCodecContext, VideoStream

HEAD_BYTES = 1024
"""Enough of a keyframe, as a rule, to reach its picture."""

_MOST_SEARCHED = 1 << 14
_START_CODE = re.compile(b"\0\0\1")


class ParameterSets:
    """Looks at the units that a packet has before its picture."""

    def __init__(self, decoder: "VideoCodecContext") -> None:
        self.exist = decoder.name in ("h264", "hevc")
        self._is_h264 = decoder.name == "h264"
        self._sets = {7, 8} if self._is_h264 else {32, 33, 34}
        self._slices = range(1, 6) if self._is_h264 else range(32)
        record, width_at = decoder.extradata or b"", 4 if self._is_h264 else 21
        has_lengths = record[:1] == b"\1" and len(record) > width_at
        self._width = (record[width_at] & 3) + 1 if has_lengths else 0

    def are_all_in(self, packet: "Packet[VideoStream]") -> bool:
        """Whether it needs no settings from an earlier keyframe."""
        return self._sets <= set(self._kinds(packet))

    def are_absent(self, head: "bytes | Packet[VideoStream]") -> bool:
        """Whether a packet that begins so is sure to have none."""
        for kind in self._kinds(head):
            if kind in self._sets or kind in self._slices:
                return kind in self._slices
        return False

    def before_picture(self, packet: "Packet[VideoStream]") -> bytes:
        """The units that come before its first slice."""
        data = memoryview(packet)
        slices = (at for at in self._starts(data) if self._kind(data[at]) in self._slices)
        end = next((at - (self._width or len(_START_CODE.pattern)) for at in slices), None)
        return bytes(data[:end])

    def _kinds(self, head: "bytes | Packet[VideoStream]") -> Iterator[int]:
        data = memoryview(head)[:_MOST_SEARCHED]
        for start in self._starts(data):
            yield self._kind(data[start])

    def _kind(self, header: int) -> int:
        return header & 0x1F if self._is_h264 else header >> 1 & 0x3F

    def _starts(self, data: memoryview) -> Iterator[int]:
        if not self._width:
            yield from (code.end() for code in _START_CODE.finditer(data[:-1]))
            return
        at = 0
        while (start := at + self._width) < len(data):
            if not (length := int.from_bytes(data[at:start])):
                return
            yield start
            at = start + length
