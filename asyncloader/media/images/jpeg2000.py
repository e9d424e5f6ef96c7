"""What Pillow does not tell of a JPEG 2000 file."""

_CODESTREAM_START = b"\xff\x4f\xff\x51"
_TILE_START, _END = b"\xff\x90", b"\xff\xd9"
_DEPTH_OFFSET = 42


def is_whole(data: bytes) -> bool:
    """Whether its segments lead to an end marker. OpenJPEG takes some cuts for empty tiles."""
    at = data.find(_CODESTREAM_START) + 2
    while data.startswith(b"\xff", at) and not data.startswith(_END, at):
        if not data.startswith(_TILE_START, at):
            at += 2 + int.from_bytes(data[at + 2 : at + 4])
        elif size := int.from_bytes(data[at + 6 : at + 10]):
            at += size
        else:  # the last tile need not state its size
            return data.find(_END, at) > 0
    return data.startswith(_END, at)


def unsigned_depth(data: bytes) -> int | None:
    """The first channel's bits, which Pillow shifts to fill 8 or 16; None if it is signed."""
    at = data.find(_CODESTREAM_START) + _DEPTH_OFFSET
    is_signed, depth = divmod(int.from_bytes(data[at : at + 1]), 0x80)
    return None if is_signed else depth + 1
