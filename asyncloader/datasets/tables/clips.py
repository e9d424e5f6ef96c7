"""From a row that names a video, or a folder of frames, to a clip."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncloader.datasets.tables.contents import FieldFiles
from asyncloader.datasets.tables.files import NamedFiles
from asyncloader.datasets.tables.frame_folders import (
    file_or_frames,
    frames_in_archive,
    local_frames,
    read_frames,
)
from asyncloader.datasets.tables.long_videos import LongVideos
from asyncloader.datasets.tables.recipe import Part
from asyncloader.fields import Video
from asyncloader.index import Rows
from asyncloader.media.orientation import Size
from asyncloader.media.video.clip import Clip, allocate_clip, slots_of
from asyncloader.media.video.decode import Choose, decode_clip
from asyncloader.media.video.parts import LongVideo
from asyncloader.runtime.loop import run_blocking
from asyncloader.runtime.sample import get_rng
from asyncloader.runtime.steps import Step, Where
from asyncloader.storage import TooLargeError, join, redact
from asyncloader.transforms import InterpolationMode, Resize
from asyncloader.transforms.compose import flatten
from asyncloader.transforms.pipeline import ImagePipeline


class FrameSampling(NamedTuple):
    num_frames: int | None
    stride: int | None

    def draw(self) -> Choose:
        """Draws before the count is known, since a decoder may have to correct its first count."""
        return functools.partial(self._choose, get_rng().random() if all(self) else 0.0)

    def _choose(self, place: float, count: int) -> Sequence[int]:
        num_frames, stride = self
        if num_frames is None:
            return range(0, count, stride or 1)
        if stride is None:
            return [i * (count - 1) // max(num_frames - 1, 1) for i in range(num_frames)]
        start = int(place * max(count - (num_frames - 1) * stride, 0))
        return [min(start + i * stride, count - 1) for i in range(num_frames)]


class _Frames(NamedTuple):
    """The frame files of a clip, each with the slots that it fills."""

    uris: list[str]
    slots: list[list[int]]
    contents: Iterable[bytes] = ()


class _Source(NamedTuple):
    item: Any
    """What the field's `Files` read."""
    names: Sequence[str]
    """The names of the folder's frames, if they are known without a look."""
    start: float | None
    end: float | None
    draw: Callable[[], Choose]
    """Draws once, since a read that a pause interrupts is begun again."""
    content: bytes | _Frames | Clip | None = None


class ClipLoader:
    """`resize` is done while decoding, so that no frame is kept at its full size."""

    def __init__(self, field: Video, data: FieldFiles, resize: Resize | None) -> None:
        self._files, self._spans, self._numbering = data
        # Only a name can stand for a folder of frames.
        self._reader = data.files.reader if isinstance(data.files, NamedFiles) else None
        self._long = LongVideos(self._reader, data.files.read) if self._reader else None
        self._sampling = FrameSampling(field.num_frames, field.stride)
        self._max_clip_bytes = field.max_clip_bytes
        self._resize = resize
        self._decode_frame = ImagePipeline(resize, fused=False).from_bytes

    def part(self) -> Part:
        steps = (Step(self._decode, Where.CPU),)
        return Part(self._locate, steps, read=self._read, must_overlap=self._must_overlap)

    def _locate(self, rows: Rows) -> Sequence[_Source]:
        sources = []
        for row, item in zip(rows, self._files.locate(rows), strict=True):
            names = self._numbering.names(row) if self._numbering else ()
            span = () if self._spans is None else self._spans[row].tolist()
            start, end = [None if math.isnan(second) else second for second in span] or (None, None)
            sources.append(_Source(item, names, start, end, functools.cache(self._sampling.draw)))
        return sources

    def _must_overlap(self, sources: Sequence[_Source]) -> bool:
        return self._files.must_overlap([source.item for source in sources])

    async def _read(self, source: _Source) -> _Source:
        item, read = source.item, self._files.read
        if self._reader is None or self._long is None:
            return source._replace(content=await read(item))
        needs_all = not any(self._sampling) and source.start is None and source.end is None
        read_if_short = functools.partial(self._long.read_if_short, needs_all=needs_all)
        found = source.names or await file_or_frames(item, read_if_short, self._reader)
        if found is None:
            return source._replace(content=await self._long.decode(item, self._decoder(source)))
        if isinstance(found, bytes):
            return source._replace(content=found)
        frames = self._pick(source, found)
        contents = await read_frames(frames.uris, read, self._max_clip_bytes)
        return source._replace(content=frames._replace(contents=contents))

    def _decode(self, source: _Source) -> NDArray[np.uint8]:
        content = self._read_local(source) if source.content is None else source.content
        if isinstance(content, _Frames):
            return self._join(content)
        return content if isinstance(content, np.ndarray) else self._decoder(source)(content)

    def _decoder(self, source: _Source) -> Callable[[bytes | LongVideo], Clip]:
        choose, limit = source.draw(), self._max_clip_bytes
        return lambda video: decode_clip(
            video, choose, self._scale, limit, start=source.start, end=source.end
        )

    def _read_local(self, source: _Source) -> bytes | _Frames | Clip:
        if self._reader is None or self._long is None:
            return self._files.read_local(source.item)
        if not (names := source.names or local_frames(source.item)):
            try:
                return self._files.read_local(source.item)
            except TooLargeError:
                names = None
            except IsADirectoryError:
                names = run_blocking(frames_in_archive(source.item, self._reader))
        if names is None:
            return self._long.decode_blocking(source.item, self._decoder(source))
        frames = self._pick(source, names)
        return frames._replace(contents=map(self._files.read_local, frames.uris))

    def _pick(self, source: _Source, names: Sequence[str]) -> _Frames:
        if source.start is not None or source.end is not None:
            raise ValueError("a folder of frames has no times, so start and end cannot apply to it")
        slots = slots_of(source.draw()(len(names)))
        return _Frames([join(source.item, names[number]) for number in slots], list(slots.values()))

    def _scale(self, size: Size) -> Size:
        return self._resize._output_size(*size) if self._resize else size

    def _join(self, frames: _Frames) -> NDArray[np.uint8]:
        clip = None
        for uri, slots, data in zip(*frames, strict=True):
            try:
                pixels = self._decode_frame(data)
            except ValueError as error:
                error.add_note(f"in the frame {redact(uri)}")
                raise
            if clip is None:
                length = sum(map(len, frames.slots))
                clip = allocate_clip(length, pixels.shape[:2], self._max_clip_bytes)
            if pixels.shape != clip.shape[1:]:
                raise ValueError(
                    f"the frame {redact(uri)} has shape {pixels.shape}, but earlier ones "
                    f"{clip.shape[1:]}; begin the transform with Resize((height, width))"
                )
            clip[slots] = pixels
        assert clip is not None
        return clip


def leading_resize(transform: Callable[[Any], Any] | None) -> Resize | None:
    """The transform's first step, if the decoders can do it and leave it nothing to change.

    Theirs is a grey level from torchvision's, so it never stands in for a step of that library.
    """
    first = next((step for step, _ in flatten([transform] if transform else [])), None)
    if type(first) is Resize and first.interpolation is InterpolationMode.BILINEAR:
        # With both limits, resizing a second time can move the shorter side by a pixel.
        return None if first.size and first.max_size else first
    return None
