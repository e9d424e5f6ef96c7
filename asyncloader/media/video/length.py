"""How long a video file says that it is. FFmpeg takes a cut in these formats for their end."""

from asyncloader.media.video.matroska import SEGMENT, element_at
from asyncloader.media.video.mp4 import BOX_HEADER, Bytes, boxes

_MATROSKA_START = b"\x1a\x45\xdf\xa3"
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF  # what a writer that cannot seek back leaves
_FRAGMENT_BOXES = (b"moof", b"mdat")


def stated_length(data: Bytes) -> int:
    """The least number of bytes that the container's structure calls for; 0 if it does not say."""
    if data[:4] == _MATROSKA_START:
        return _matroska_length(data)
    if data[:4] == b"RIFF":
        return _avi_length(data)
    return _mp4_length(data) if data[4:8] == b"ftyp" else 0


def _matroska_length(data: Bytes) -> int:
    at = 0
    while at < len(data) and (element := element_at(data, at)):
        at = element.start + (element.size or 0)
        if element.kind == SEGMENT and element.size is not None:
            break
    return at


def _avi_length(data: Bytes) -> int:
    """The end of the last list of frames. Some writers overstate the whole file's size."""
    at = end = 0
    while (name := data[at : at + 4]).isalnum():
        size = int.from_bytes(data[at + 4 : at + 8], "little")
        holds_frames = name == b"LIST" and data[at + 8 : at + 12] == b"movi"
        if holds_frames and size != _UNKNOWN_RIFF_SIZE:
            end = at + 8 + size
        at += 12 if name == b"RIFF" else 8 + size + size % 2
    return end


def _mp4_length(data: Bytes) -> int:
    """Only a fragmented file needs this: any other has an index of all its frames."""
    at = end = 0
    fragmented = False
    for kind, content in boxes(data):
        fragmented |= kind == b"moof"
        at = content.stop
        if fragmented and kind in _FRAGMENT_BOXES:
            end = at + (BOX_HEADER if kind == b"moof" else 0)  # its frames must follow
    ends_in_a_header = fragmented and 0 < len(data) - at < BOX_HEADER
    return at + BOX_HEADER if ends_in_a_header else end
