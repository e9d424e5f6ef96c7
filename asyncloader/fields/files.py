"""Fields whose cells name or hold files."""

from collections.abc import Callable
from typing import Any

from asyncloader.fields.base import Field, FileKind, Frame, checked_column, checked_frame
from asyncloader.index.columns import Column
from asyncloader.media.images.decode import MAX_PIXELS, check_mode, decode_image
from asyncloader.media.images.mask import decode_mask
from asyncloader.media.video.clip import MAX_CLIP_BYTES
from asyncloader.runtime.indices import whole_number


class Image(Field):
    """An image file, decoded to uint8 `(H, W, C)`.

    Args:
        source: The column that names or holds the file, by name or position, or a template such as
            `"{class}/{id}.jpg"`.
        mode: `"RGB"`, `"RGBA"`, or `"L"` for one grey channel.
        apply_exif: Turn the photo upright, as its EXIF orientation says.
        max_pixels: A larger image is refused. `None` lifts the limit.
    """

    kind = "image"

    def __init__(
        self,
        source: Column,
        mode: str = "RGB",
        *,
        apply_exif: bool = True,
        max_pixels: int | None = MAX_PIXELS,
    ) -> None:
        super().__init__(source)
        check_mode(mode)
        self.mode = mode
        self.apply_exif = apply_exif
        self.max_pixels = max_pixels

    def decode(self, data: bytes) -> Any:
        return decode_image(data, self.mode, apply_exif=self.apply_exif, max_pixels=self.max_pixels)


class Mask(Field):
    """A segmentation mask, as integers `(H, W)`.

    The values are those in the file, such as a palette's indices or 16-bit ids. A mask whose size
    differs from its image's is an error.

    Args:
        source: The column that names or holds the file, by name or position, or a template such as
            `"{class}/{id}.png"`.
        frame: Whether the mask was drawn on the `"stored"` or the `"upright"` pixels of a photo
            that has an EXIF rotation. It is required for such a photo, unless the mask's size
            settles it.
        max_pixels: A larger image is refused. `None` lifts the limit.
    """

    kind = "mask"

    def __init__(
        self, source: Column, *, frame: Frame | None = None, max_pixels: int | None = MAX_PIXELS
    ) -> None:
        super().__init__(source)
        self.frame = checked_frame(frame)
        self.max_pixels = max_pixels

    def decode(self, data: bytes) -> Any:
        return decode_mask(data, max_pixels=self.max_pixels)


class Video(Field):
    """A video or a folder of frames, decoded to a uint8 clip `(T, H, W, 3)`.

    Args:
        source: The column that names or holds the file, by name or position, or a template such as
            `"{class}/{id}.mp4"`.
        num_frames: How many evenly spaced frames to take; by default, all.
        stride: Take every `stride`-th frame instead. With `num_frames`, they start at a random
            frame.
        start: The column with the second at which the clip starts. An empty cell means the video's
            start.
        end: The column with the second at which it ends. An empty cell means the video's end.
        max_clip_bytes: A clip that would be larger once decoded is refused.
    """

    kind = "image"

    def __init__(
        self,
        source: Column,
        num_frames: int | None = None,
        stride: int | None = None,
        start: Column | None = None,
        end: Column | None = None,
        *,
        max_clip_bytes: int = MAX_CLIP_BYTES,
    ) -> None:
        super().__init__(source)
        if type(self).decode is not Field.decode:
            raise TypeError("Video does not call decode; subclass Field to decode videos yourself")
        self.num_frames = None if num_frames is None else whole_number("num_frames", num_frames)
        self.stride = None if stride is None else whole_number("stride", stride)
        self.start = None if start is None else checked_column(start)
        self.end = None if end is None else checked_column(end)
        self.max_clip_bytes = max_clip_bytes


class File(Field):
    """Any file, as its bytes or as what your own function makes of them.

    Args:
        source: The column that names or holds the file, by name or position, or a template such as
            `"{class}/{id}.wav"`.
        decode: A function from the bytes to the value. It may be async.
        kind: `"image"` or `"mask"` makes the transforms treat the value as one. By default they
            leave it alone.
        frame: For a mask, as in `Mask`.
    """

    def __init__(
        self,
        source: Column,
        decode: Callable[[bytes], Any] | None = None,
        *,
        kind: FileKind | None = None,
        frame: Frame | None = None,
    ) -> None:
        super().__init__(source)
        if decode is not None:
            if not callable(decode):
                raise TypeError(f"decode must be a function of a file's bytes, not {decode!r}")
            self.decode = decode  # type: ignore[method-assign, assignment]
        if kind is not None:
            self.kind = kind
        if frame is not None:
            self.frame = checked_frame(frame)
