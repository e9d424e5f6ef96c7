"""A video stream's compressed packets, by their place in the file."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from asyncloader.media.video.container import format_of, packets_of
from asyncloader.media.video.parameter_sets import ParameterSets
from asyncloader.media.video.timeline import Listing, Run, Timeline

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer


class Packets(Protocol):
    timeline: Timeline | None

    likely_count: int
    """The number of frames if each packet gives one."""

    def expect(self, runs: Sequence[Run]) -> None:
        """These will be asked for, in this order."""

    def of_run(self, run: Run, passed: int) -> tuple["Many", "Many"]:
        """The packets from `passed` on whose settings the run may depend on, and its packets."""


Many = Iterable["Packet[VideoStream]"]


class HeldPackets:
    """All in memory, so seeking is choosing among them, which lands right in every format."""

    def __init__(self, container: "InputContainer", stream: "VideoStream") -> None:
        self._packets = list(packets_of(container, stream))
        if not self._packets:
            raise ValueError("the video has no frames")
        self._sets = ParameterSets(stream.codec_context)
        listing = Listing.of(self._packets)
        self.timeline = Timeline.of(listing, stream.codec_context, format_of(container))
        self.likely_count = int((~listing.is_discard).sum())

    def expect(self, runs: Sequence[Run]) -> None:
        pass

    def of_run(self, run: Run, passed: int) -> tuple[Many, Many]:
        skipped = self._packets[passed : run.start] if self._sets.exist else []
        # A container may attach new settings to a keyframe, outside its bytes.
        shown = (each for each in skipped if each.is_keyframe or not self._sets.are_absent(each))
        return shown, self._packets[run.start : run.stop]
