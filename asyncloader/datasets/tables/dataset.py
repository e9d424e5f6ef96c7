"""Any table whose cells name or hold files."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.datasets.base import ReadyDataset
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.tables.contents import Contents
from asyncloader.datasets.tables.decoding import Transform
from asyncloader.datasets.tables.opening import read_contents
from asyncloader.datasets.tables.recipe import TableRecipe
from asyncloader.datasets.tables.samples import sample_steps
from asyncloader.datasets.tables.stored_files import blocks_in
from asyncloader.fields import Field, Label, Tags
from asyncloader.fields.base import Values
from asyncloader.index import TableSource, TextOptions
from asyncloader.index.columns import Column
from asyncloader.index.table import locations_of
from asyncloader.samplers.blocks import Blocks
from asyncloader.storage import Reader, open_reader
from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.options import MAX_BYTES, RETRIES, TIMEOUT, Headers
from asyncloader.storage.uris import Location
from asyncloader.transforms.image_types import ImageType, check_image_type
from asyncloader.transforms.paths import entries


class TableDataset(ReadyDataset[Any]):
    """A sample for each row of a table, with a value for each of `fields`.

    Args:
        table: A CSV, Parquet or JSON file (a path, URI, glob or list), or a table in memory.
        fields: A dict or a tuple of `asyncloader.fields`. A sample has the same form.
        transform: Applied to the whole sample. It may be async.
        root: The folder, URL or bucket URI that the table's paths are relative to; by default, the
            table's own folder.
        group_by: A column. Rows that have the same value in it make one sample.
        image_type: What `transform` gets its images as: `"numpy"`, `"pil"` or `"tensor"`. By
            default, torchvision's transforms get what they need, and others get arrays.
        header: Whether a CSV's first row names the columns; by default, that is detected.
        skip_rows: How many lines to skip at the top.
        delimiter: The character between cells; by default, it is detected.
        decimal: The decimal mark, `"."` or `","`; by default, it is detected.
        encoding: A text file's encoding, by any of Python's names.
        cache: A folder on a local disk that keeps downloaded files and decoded pixels.
        cache_size: The most bytes that the cache may hold; by default, half the disk's free space,
            up to 64 GiB.
        immutable: Remote files never change, so the cache need not ask again in each run.
        origin: The only scheme and host that is sent `headers`; by default, that of `root` if it is
            remote, and else the table's.

    The remaining arguments are those of `read_bytes`.
    """

    _form: Mapping[Any, Field] | tuple[Field, ...] = ()

    def __init__(
        self,
        table: TableSource,
        fields: Mapping[Any, Field] | Sequence[Field],
        transform: Transform | None = None,
        *,
        root: Location | None = None,
        group_by: Column | None = None,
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
        self._form = _checked_form(fields)
        reader = open_reader(
            root,
            *locations_of(table),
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
        options = TextOptions(header, skip_rows, delimiter, decimal, encoding)
        contents = read_contents(table, dict(entries(self._form)), root, group_by, reader, options)
        self._set_up(contents, reader, transform, image_type)
        self._recipe(fused=False)  # refuses fields and a transform that do not go together now

    def _set_up(
        self,
        contents: Contents,
        reader: Reader,
        transform: Transform | None,
        image_type: ImageType | None,
    ) -> None:
        check_image_type(image_type)
        for files in contents.files.values():
            files.open_archive()
        self._contents = contents
        self.reader = reader
        self.transform = transform
        self.image_type = image_type
        named = {k: v.classes for k, v in self._values_of(Label, Tags).items() if v.classes}
        self.classes: Any = named if len(named) > 1 else next(iter(named.values()), None)
        """The names that the labels or tags stand for; for several such fields, a dict of lists."""

    def column(self, name: Column) -> NDArray[Any]:
        """Any column of the table, with one entry for each sample. It may read the table again."""
        return self._contents.column(name)

    @functools.cached_property
    def targets(self) -> list[Any]:
        """Each sample's label, or without one its tags, before any transform."""
        labels = list((self._values_of(Label) or self._values_of(Tags)).values())
        if len(labels) != 1:
            raise AttributeError(
                f"targets needs one label, but this dataset has {len(labels)}; use column(name)"
            )
        return list(labels[0].take(np.arange(self._contents.size)))

    def __len__(self) -> int:
        return self._contents.size

    def _details(self) -> dict[str, Any]:
        table = self._contents.table
        shown = {"table": table and table.name, "fields": self._form or None}
        return shown | super()._details()

    def _values_of(self, *kinds: type[Field]) -> dict[Any, Values]:
        fields, data = self._contents.fields, self._contents.data.items()
        return {k: v for k, v in data if isinstance(v, Values) and isinstance(fields[k], kinds)}

    def _blocks(self) -> Blocks | None:
        return blocks_in(self._contents.files.values())

    def _recipe(self, fused: bool) -> Recipe:
        steps = sample_steps(self._contents, self._form, self.transform, fused, self.image_type)
        return TableRecipe(self._contents, self.reader, *steps)


def _checked_form(fields: Any) -> Mapping[Any, Field] | tuple[Field, ...]:
    if not isinstance(fields, Mapping | tuple | list) or not fields:
        raise TypeError(
            'fields must be a dict or a tuple, such as {"image": fields.Image("path")}, '
            f"not {fields!r}"
        )
    for key, field in entries(fields):
        if not isinstance(field, Field):
            raise TypeError(
                f'fields[{key!r}] must be a field, such as fields.Image("path") or '
                f'fields.Column("id"), not {field!r}'
            )
    if isinstance(fields, Mapping):
        return dict(fields)
    return fields if isinstance(fields, tuple) else tuple(fields)
