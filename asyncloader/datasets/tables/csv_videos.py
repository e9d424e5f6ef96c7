"""Videos listed in an index file."""

from collections.abc import Mapping, Sequence
from typing import Any

from asyncloader.datasets.tables.contents import Contents, IndexContents
from asyncloader.datasets.tables.decoding import Transform
from asyncloader.datasets.tables.frame_folders import Numbering
from asyncloader.datasets.tables.pairs import PairDataset
from asyncloader.fields import Video
from asyncloader.index import TableSource, read_index
from asyncloader.index.columns import Column
from asyncloader.index.reading import Classes
from asyncloader.index.table import locations_of
from asyncloader.media.video.clip import MAX_CLIP_BYTES
from asyncloader.storage import open_reader
from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.options import MAX_BYTES, RETRIES, TIMEOUT, Headers
from asyncloader.storage.uris import Location
from asyncloader.transforms.image_types import ImageType


class CsvVideoDataset(PairDataset):
    """`(clip, label)` for each row of an index, which names a video or a folder of frames.

    Args:
        annotations_file: The index: a path, URL, bucket URI or glob, a list of those, or a table in
            memory.
        video_dir: The folder, URL or bucket URI that the index's paths are relative to; by default,
            the index's own folder.
        transform: Applied to the uint8 `(T, H, W, 3)` clip. It may be async.
        target_transform: Applied to the label. It may be async.
        num_frames: How many evenly spaced frames to take; by default, all.
        stride: Take every `stride`-th frame instead. With `num_frames`, they start at a random
            frame.
        max_clip_bytes: A clip that would be larger once decoded is refused.
        frame_name: For folders that cannot be listed, a pattern such as `"img_{:05d}.jpg"`.
        frame_count_column: With `frame_name`, the column that holds each folder's frame count.
        first_frame: With `frame_name`, the number in the first frame's name.

    The remaining arguments are those of `CsvImageDataset`.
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
        header: bool | None = None,
        skip_rows: int = 0,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str = "utf-8",
        cache: Location | None = None,
        cache_size: int | None = None,
        immutable: bool = False,
        origin: Location | None = None,
        headers: Headers | None = None,
        connection: ConnectionOptions | None = None,
        storage_options: Mapping[str, Any] | None = None,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self.num_frames, self.stride, self.max_clip_bytes = num_frames, stride, max_clip_bytes
        video = self._video()
        if (frame_name is None) != (frame_count_column is None):
            raise ValueError("frame_name and frame_count_column must be passed together")
        reader = open_reader(
            video_dir,
            *locations_of(annotations_file),
            cache=cache,
            cache_size=cache_size,
            immutable=immutable,
            origin=origin,
            headers=headers,
            connection=connection,
            storage_options=storage_options,
            timeout=timeout,
            retries=retries,
            max_bytes=max_bytes,
        )
        index = read_index(
            annotations_file,
            video_dir,
            reader=reader.uncached(),
            path_column=path_column,
            label_column=label_column,
            frame_count_column=frame_count_column,
            classes=classes,
            header=header,
            skip_rows=skip_rows,
            delimiter=delimiter,
            decimal=decimal,
            encoding=encoding,
        )
        self.numbering = None if frame_name is None else Numbering(frame_name, first_frame, index)
        super().__init__(index, video, reader, transform, target_transform, image_type)

    def _video(self) -> Video:
        return Video(0, self.num_frames, self.stride, max_clip_bytes=self.max_clip_bytes)

    def _present_contents(self) -> Contents:
        return IndexContents(self.index, self._video(), self.reader, self.numbering)
