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
    """uint8 `(H, W, C)`. The arguments after `source` are those of `decode_image`."""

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
    """Integers `(H, W)` as the file stores them, such as a palette's indices or 16-bit ids.

    `frame` says whether the mask lies on the "stored" or the "upright" pixels of a photo that its
    EXIF turns. It is asked for where the mask's size does not tell.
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
    """A uint8 clip `(T, H, W, 3)`, from a video or a folder of frames.

    Args:
        source: A column's name or position, or a template.
        num_frames: How many evenly spaced frames to take; by default, all.
        stride: Take every `stride`-th frame instead: with `num_frames`, in a random window.
        start: The column with the second at which the clip starts.
        end: The column with the second at which it ends.
        max_clip_bytes: The largest decoded clip.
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
    """The file's bytes, or what `decode`, which may be async, makes of them.

    With `kind="image"` or `"mask"`, the transforms take that value for one. `frame` is as for
    `Mask`.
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
