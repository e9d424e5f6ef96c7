"""Images listed in an index file."""

from collections.abc import Mapping, Sequence
from typing import Any

from asyncloader.datasets.tables.decoding import Transform
from asyncloader.datasets.tables.pairs import PairDataset
from asyncloader.fields import Image
from asyncloader.index import TableSource, read_index
from asyncloader.index.columns import Column
from asyncloader.index.reading import Classes
from asyncloader.index.table import locations_of
from asyncloader.media.images.decode import MAX_PIXELS
from asyncloader.storage import open_reader
from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.options import MAX_BYTES, RETRIES, TIMEOUT, Headers
from asyncloader.storage.uris import Location
from asyncloader.transforms.image_types import ImageType


class CsvImageDataset(PairDataset):
    """`(image, label)` for each row of a table: CSV, Parquet, JSON or a data frame.

    Args:
        annotations_file: The index: a path, URL, bucket URI or glob, a list of those, or a table in
            memory.
        img_dir: The folder, URL or bucket URI that the index's paths are relative to; by default,
            the index's own folder.
        transform: Applied to the image. It may be async.
        target_transform: Applied to the label. It may be async.
        path_column: A column's name in any letter case, its position, or a template such as
            `"{id}.jpg"`. By default it is found by its name or its cells.
        label_column: A name or a position, a list for several labels, or `[]` for none. By default
            it is found by its name, or is the only other column.
        classes: The names of text labels in order; by default, sorted. Pass `train.classes` for
            another split.

    The remaining arguments are those of `decode_image` and `TableDataset`.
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
        mode: str = "RGB",
        apply_exif: bool = True,
        max_pixels: int | None = MAX_PIXELS,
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
        image = Image(0, mode, apply_exif=apply_exif, max_pixels=max_pixels)
        reader = open_reader(
            img_dir,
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
            img_dir,
            reader=reader.uncached(),
            path_column=path_column,
            label_column=label_column,
            classes=classes,
            header=header,
            skip_rows=skip_rows,
            delimiter=delimiter,
            decimal=decimal,
            encoding=encoding,
        )
        super().__init__(index, image, reader, transform, target_transform, image_type)
