"""Opening a video file with FFmpeg, and finding its moving pictures."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

MAX_FRAME_PIXELS = 1 << 27
DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS)}

# A playlist passed off as a video must not make FFmpeg open the files or URLs that it names.
_CONTAINER_OPTIONS = {"protocol_whitelist": "none"}


def open_container(
    file: Any, format: str | None = None, options: dict[str, str] | None = None
) -> "InputContainer":
    import av

    # PyAV 18, the last for Python 3.11, otherwise refuses a title that is not UTF-8.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__[:3] == "18." else {}
    container: InputContainer = av.open(
        file,
        "r",
        format=format,
        options=DECODER_OPTIONS,
        container_options=_CONTAINER_OPTIONS | (options or {}),
        buffer_size=1 << 18,
        **lenient,
    )
    return container


def format_of(container: "InputContainer") -> str:
    return container.format.name.partition(",")[0]


def moving_stream(container: "InputContainer") -> "VideoStream":
    """FFmpeg presents cover art as a video stream of one frame."""
    from av.stream import Disposition

    best = cast("VideoStream | None", container.streams.best("video"))
    for stream in [best, *container.streams.video] if best else []:
        if not stream.disposition & Disposition.attached_pic:
            if stream.codec_context is None:
                raise ValueError("the installed PyAV has no decoder for the video's codec")
            return stream
    raise ValueError(f"the file ({container.format.long_name}) has no video stream")


def packets_of(
    container: "InputContainer", stream: "VideoStream"
) -> Iterator["Packet[VideoStream]"]:
    """From where the container stands."""
    # After the last packet, PyAV trips over any stream that began midway through the file.
    with contextlib.suppress(IndexError):
        yield from (packet for packet in container.demux(stream) if packet.size)


def only_stream(container: "InputContainer", number: int) -> "VideoStream":
    """The others are switched off, so that their packets are not read."""
    from av.stream import Discard

    for stream in container.streams:
        if stream.index != number:
            stream.discard = Discard.all
    return cast("VideoStream", container.streams[number])
