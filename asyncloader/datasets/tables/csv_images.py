"""Images listed in an index file."""

from collections.abc import Sequence
from typing import Any

from asyncloader.datasets.tables.files import Location, Transform, open_index
from asyncloader.datasets.tables.images import ImageDataset, take_decoding
from asyncloader.index import TableSource
from asyncloader.index.columns import Column
from asyncloader.index.reading import Classes
from asyncloader.transforms.image_types import ImageType


class CsvImageDataset(ImageDataset):
    """`(image, label)` for each row of a table: CSV, Parquet, JSON or a data frame.

    Args:
        annotations_file: The index: a path, URL, bucket URI or glob, or a table in memory.
        img_dir: What the index's paths are relative to; by default, its own folder.
        transform: Applied to the image. May be async.
        target_transform: Applied to the label. May be async.
        path_column: A name, in any letter case, a position, or a template: "{id}.jpg".
        label_column: A name or a position; a list for several labels, or `[]` for none.
        classes: The names of text labels, in order. Pass `train.classes` to other splits.
        image_type: What `transform` gets its images as: "numpy", "pil" or "tensor".
        cache: A folder for remote bytes and decoded pixels.
        **options: For the index, `header`, `skip_rows`, `delimiter`, `decimal` and `encoding`.
            For the images, `mode`, `apply_exif` and `max_pixels`. For the cache, `cache_size`
            and `immutable`. For reading, `headers`, `origin`, `storage_options`, `timeout`,
            `retries` and `max_bytes`.
    """

    def __init__(
        self,
        annotations_file: TableSource,
        img_dir: Location | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        path_column: Column | None = None,
        label_column: Column | Sequence[Column] | None = None,
        classes: Classes | None = None,
        image_type: ImageType | None = None,
        cache: Location | None = None,
        **options: Any,
    ) -> None:
        decoding = take_decoding(options)
        index, reader = open_index(
            annotations_file,
            img_dir,
            path_column=path_column,
            label_column=label_column,
            classes=classes,
            cache=cache,
            **options,
        )
        super().__init__(
            index,
            transform,
            target_transform,
            reader=reader,
            decoding=decoding,
            image_type=image_type,
        )
