"""Videos listed in an index file."""

from collections.abc import Sequence
from typing import Any

from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.tables.clips import ClipRecipe, FrameSampling
from asyncloader.datasets.tables.files import FileDataset, Location, Transform, open_index
from asyncloader.datasets.tables.frame_folders import Numbering
from asyncloader.index import TableSource
from asyncloader.index.columns import Column
from asyncloader.index.reading import Classes
from asyncloader.media.video.clip import MAX_CLIP_BYTES
from asyncloader.runtime.indices import whole_number
from asyncloader.transforms.image_types import ImageType


class CsvVideoDataset(FileDataset):
    """`(clip, label)` for each row of an index, which names a video or a folder of frames.

    Args:
        annotations_file: The index: a path, URL, bucket URI or glob, or a table in memory.
        video_dir: What the index's paths are relative to; by default, its own folder.
        transform: Applied to the uint8 `(T, H, W, 3)` clip. May be async.
        target_transform: Applied to the label. May be async.
        num_frames: How many evenly spaced frames to take; by default, all.
        stride: Take every `stride`-th frame instead: with `num_frames`, in a random window.
        max_clip_bytes: The largest decoded clip.
        frame_name: For folders that cannot be listed, a pattern such as "img_{:05d}.jpg".
        frame_count_column: With `frame_name`, the column that holds each folder's frame count.
        first_frame: With `frame_name`, the number in the first frame's name.

    The other arguments are those of `CsvImageDataset`, less the ones for decoding images.
    """

    def __init__(
        self,
        annotations_file: TableSource,
        video_dir: Location | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        num_frames: int | None = None,
        stride: int | None = None,
        max_clip_bytes: int = MAX_CLIP_BYTES,
        frame_name: str | None = None,
        frame_count_column: Column | None = None,
        first_frame: int = 1,
        path_column: Column | None = None,
        label_column: Column | Sequence[Column] | None = None,
        classes: Classes | None = None,
        image_type: ImageType | None = None,
        cache: Location | None = None,
        **options: Any,
    ) -> None:
        self.num_frames = None if num_frames is None else whole_number("num_frames", num_frames)
        self.stride = None if stride is None else whole_number("stride", stride)
        self.max_clip_bytes = max_clip_bytes
        if (frame_name is None) != (frame_count_column is None):
            raise ValueError("frame_name and frame_count_column must be passed together")
        index, reader = open_index(
            annotations_file,
            video_dir,
            path_column=path_column,
            label_column=label_column,
            frame_count_column=frame_count_column,
            classes=classes,
            cache=cache,
            **options,
        )
        self.numbering = None if frame_name is None else Numbering(frame_name, first_frame, index)
        super().__init__(index, transform, target_transform, reader=reader, image_type=image_type)

    def _recipe(self, fused: bool) -> Recipe:
        sampling = FrameSampling(self.num_frames, self.stride)
        return ClipRecipe(self, fused, sampling, self.numbering, self.max_clip_bytes)
