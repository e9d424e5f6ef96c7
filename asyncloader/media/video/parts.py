"""A video file that is read in parts, as FFmpeg and our own checks want to see it."""

import bisect
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from asyncloader.media.video.scan import PacketTable

_ZEROS = bytes(1 << 18)


class Parts(Protocol):
    size: int

    def read_some(self, start: int, most: int) -> bytes:
        """At least one byte, unless `start` is past the end."""

    def preload(self, spans: Iterable[range]) -> None:
        """Fetch, all at once, what would otherwise be asked for one piece after another."""

    def read_exactly(self, spans: Sequence[range]) -> list[bytes]:
        """Small pieces from all over the file, with nothing around them."""


class LongVideo:
    """Slices as bytes do. `table` is what an earlier decode of the same file found, or this one."""

    def __init__(self, parts: Parts, table: "PacketTable | None" = None) -> None:
        self.parts = parts
        self.table = table
        self.without_settings: set[int] = set()
        """The times of the keyframes that are known to carry no decoder settings."""
        self.failure: BaseException | None = None
        """What a read raised. FFmpeg may take a failed read for the end of the file."""

    def __len__(self) -> int:
        return self.parts.size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        pieces = []
        while start < stop:
            pieces.append(self.parts.read_some(start, stop - start))
            start += len(pieces[-1])
        return b"".join(pieces)


class VideoFile:
    """A file object for one container. The sorted spans in `blank` are zeros, and not fetched."""

    def __init__(self, video: LongVideo, blank: Sequence[range] = ()) -> None:
        self._video = video
        self._blank = blank
        self._blank_ends = [span.stop for span in blank]
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, len(self._video))[whence])
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, most: int) -> bytes:
        at = self._position
        number = bisect.bisect_right(self._blank_ends, at)
        if number < len(self._blank) and at in self._blank[number]:
            data = _ZEROS[: min(most, self._blank_ends[number] - at)]
        else:
            data = self._fetch(at, most)
        self._position += len(data)
        return data

    def _fetch(self, start: int, most: int) -> bytes:
        try:
            if self._video.failure is None:
                return self._video.parts.read_some(start, most)
        except BaseException as error:
            self._video.failure = error
        return b""
