"""A video stream's compressed packets, by their place in the file."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from asyncloader.media.video.container import format_of, packets_of
from asyncloader.media.video.timeline import Listing, Run, Timeline

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer


class Packets(Protocol):
    timeline: Timeline | None

    likely_count: int
    """The number of frames if each packet gives one."""

    def from_start(self) -> Iterable["Packet[VideoStream]"]:
        """All of the stream."""

    def expect(self, runs: Sequence[Run]) -> None:
        """These will be asked for, in this order."""

    def of_run(self, run: Run, passed: int) -> tuple["Many", "Many"]:
        """The keyframes from `passed` on whose headers the run may depend on, and its packets."""


Many = Iterable["Packet[VideoStream]"]


class HeldPackets:
    """All in memory, so seeking is choosing among them, which lands right in every format."""

    def __init__(self, container: "InputContainer", stream: "VideoStream") -> None:
        self._packets = list(packets_of(container, stream))
        if not self._packets:
            raise ValueError("the video has no frames")
        listing = Listing.of(self._packets)
        self.timeline = Timeline.of(listing, stream.codec_context, format_of(container))
        self.likely_count = int((~listing.is_discard).sum())

    def from_start(self) -> Many:
        return self._packets

    def expect(self, runs: Sequence[Run]) -> None:
        pass

    def of_run(self, run: Run, passed: int) -> tuple[Many, Many]:
        assert self.timeline
        skipped = self.timeline.keyframes_between(passed, run.start)
        return map(self._packets.__getitem__, skipped), self._packets[run.start : run.stop]
