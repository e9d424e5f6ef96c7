"""From a row that names a video, or a folder of frames, to a clip."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncloader.datasets.recipe import Steps
from asyncloader.datasets.tables.files import FileDataset, FileRecipe
from asyncloader.datasets.tables.frame_folders import (
    Numbering,
    file_or_frames,
    local_frames,
    read_frames,
)
from asyncloader.media.orientation import Size
from asyncloader.media.video.clip import allocate_clip, slots_of
from asyncloader.media.video.decode import Choose, decode_clip
from asyncloader.runtime.sample import get_rng
from asyncloader.runtime.steps import Step, Where
from asyncloader.storage import join, redact
from asyncloader.transforms import InterpolationMode, Resize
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
    uri: str
    names: Sequence[str]
    """The names of the folder's frames, if they are known without a look."""


class ClipRecipe(FileRecipe):
    def __init__(
        self,
        dataset: FileDataset,
        fused: bool,
        sampling: FrameSampling,
        numbering: Numbering | None,
        max_clip_bytes: int,
    ) -> None:
        self._pipeline = ImagePipeline(
            dataset.transform, fused=fused, image_type=dataset.image_type
        )
        super().__init__(dataset, self._pipeline.steps(self._decode))
        self._sampling = sampling
        self._numbering = numbering
        self._max_clip_bytes = max_clip_bytes
        self._resize = _leading_resize(self._pipeline)
        self._decode_frame = ImagePipeline(self._resize, fused=False).from_bytes

    def local_steps(self) -> Steps:
        return ()

    def overlapped_steps(self) -> Steps:
        return (Step(self._read, Where.IO_LOOP),)

    def sources(self, rows: Any, uris: list[str]) -> Sequence[Any]:
        numbering = self._numbering
        pairs = zip(uris, rows, strict=True)
        return [_Source(uri, numbering.names(row) if numbering else ()) for uri, row in pairs]

    async def _read(self, source: _Source) -> bytes | _Frames:
        found = source.names or await file_or_frames(source.uri, self.reader.read, self.reader)
        if isinstance(found, bytes):
            return found
        frames = self._pick(source.uri, found)
        contents = await read_frames(frames.uris, self.reader.read, self._max_clip_bytes)
        return frames._replace(contents=contents)

    def _decode(self, found: _Source | _Frames | bytes) -> Any:
        if isinstance(found, _Source):
            found = self._read_local(found)
        clip = self._join(found) if isinstance(found, _Frames) else self._decode_video(found)
        return self._pipeline.from_array(clip)

    def _read_local(self, source: _Source) -> bytes | _Frames:
        if names := source.names or local_frames(source.uri):
            frames = self._pick(source.uri, names)
            return frames._replace(contents=map(self.reader.read_local, frames.uris))
        return self.reader.read_local(source.uri)

    def _pick(self, folder: str, names: Sequence[str]) -> _Frames:
        slots = slots_of(self._sampling.draw()(len(names)))
        return _Frames([join(folder, names[number]) for number in slots], list(slots.values()))

    def _decode_video(self, data: bytes) -> NDArray[np.uint8]:
        return decode_clip(data, self._sampling.draw(), self._scale, self._max_clip_bytes)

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


def _leading_resize(pipeline: ImagePipeline) -> Resize | None:
    """The transform's first step, if the decoders can do it and leave it nothing to change."""
    first = next(iter(pipeline.leading.steps), None)
    if type(first) is Resize and first.interpolation is InterpolationMode.BILINEAR:
        # With both limits, resizing a second time can move the shorter side by a pixel.
        return None if first.size and first.max_size else first
    return None
