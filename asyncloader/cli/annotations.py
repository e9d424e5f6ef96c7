"""The masks and boxes of an index, and whether they fit their images."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncloader import fields as F
from asyncloader.cli.findings import Finding, Verdict
from asyncloader.datasets.tables.alignment import Alignment
from asyncloader.datasets.tables.files import Files, NamedFiles
from asyncloader.datasets.tables.opening import read_contents
from asyncloader.datasets.tables.pairs import PairDataset
from asyncloader.fields.boxes import BoxValues
from asyncloader.index import Cells, Rows, Table
from asyncloader.index.arrays import from_strings
from asyncloader.index.columns import Column, is_label_name
from asyncloader.index.groups import Groups
from asyncloader.index.labels import to_labels
from asyncloader.media.orientation import Orientation, Size
from asyncloader.media.pixels import Decoded

_SLACK = 1.0  # in pixels; tools differ in whether they count from 0 or from 1
_ROWS_AT_ONCE = 4096
_NO_PIXELS = np.empty((0, 0, 3), np.uint8)


class _AnyBoxes(F.Boxes):
    def _refuse_inverted(self, cells: Cells, corners: NDArray[Any]) -> None:
        """The command lists every such row."""


class Samples:
    """The rows that name the same files, as in a table with a row for each box."""

    def __init__(self, groups: Groups) -> None:
        self.firsts, self.of_rows = groups.firsts, groups.of_rows
        self._rows = self.of_rows.argsort(kind="stable")
        self._starts = np.concatenate([[0], np.bincount(self.of_rows).cumsum()])

    def rows_of(self, sample: int) -> Rows:
        return self._rows[self._starts[sample] : self._starts[sample + 1]]


class Box(NamedTuple):
    row: int
    corners: Sequence[float]
    """On the upright image, in pixels."""
    fault: str


class Annotations:
    """Reads them as `TableDataset` would, from the table that `dataset` has no labels from."""

    def __init__(self, dataset: PairDataset, options: Namespace) -> None:
        self._index, table = dataset.index, dataset.index.table
        assert table
        fields: dict[str, F.Field] = {}
        if options.mask_column is not None:
            fields["mask"] = F.Mask(options.mask_column, frame=options.frame)
        if options.box_columns:
            fields["boxes"] = _AnyBoxes(
                options.box_columns,
                options.box_format or "xyxy",
                normalized=options.normalized,
                frame=options.frame,
            )
        contents = read_contents(
            options.source, fields, options.img_dir, None, dataset.reader, table.options
        )
        if contents.size != len(dataset):
            raise table.error("cannot tell if the first row is a header; pass header=True or False")
        boxes = contents.data.get("boxes")
        self.masks = contents.files.get("mask")
        self.boxes = boxes if isinstance(boxes, BoxValues) else None
        self._is_xyxy = options.box_format in (None, "xyxy")
        self._align = {k: Alignment({0: F.Image(0), k: field}) for k, field in fields.items()}
        self.classes: list[Any] | None = None
        self.labels = self._read_labels(table, options.label_column, options.classes)
        """A number for each row, which means nothing in a row without a box."""
        self.samples = self._group() if self.boxes and not self._index.stored else None

    def has_label(self) -> NDArray[np.bool_]:
        return self.boxes.present if self.boxes else np.ones(len(self._index), bool)

    def mask_on(self, size: Size, turn: Orientation, row: int, mask: Any) -> NDArray[Any] | Finding:
        def name() -> str:
            return _names(self.masks, np.array([row]))[0] if self.masks else ""

        return fitted_mask(self._align["mask"], size, turn, mask, name)

    def boxes_on(self, size: Size, turn: Orientation, rows: Rows) -> list[Box]:
        if self.boxes is None:
            return []
        boxes, rows = self.boxes.together(rows), rows.repeat(self.boxes.counts(rows))
        try:
            image = Decoded(_NO_PIXELS, size, turn)
            _, corners = self._align["boxes"]([image, boxes])
        except ValueError as error:
            return [Box(row, (), str(error)) for row in rows.tolist()]
        pairs = zip(rows.tolist(), corners.tolist(), strict=True)
        return [Box(row, box, self._fault_of(box, size)) for row, box in pairs]

    def _fault_of(self, box: Sequence[float], size: Size) -> str:
        (left, top, right, bottom), (height, width) = box, size
        if right < left or bottom < top:
            hint = '; if it gives a width and a height, pass format="xywh"' * self._is_xyxy
            return f"the box ends before it starts{hint}"
        if right == left or bottom == top:
            return "the box is empty"
        if right <= 0 or bottom <= 0 or left >= width or top >= height:
            return f"the box lies outside the image, which is {_shown(size)}"
        if max(-left, -top, right - width, bottom - height) > _SLACK:
            return f"the box reaches past the edge of the image, which is {_shown(size)}"
        return ""

    def _read_labels(
        self, table: Table, given: Sequence[Column] | None, classes: Sequence[str] | None
    ) -> NDArray[Any] | None:
        """Among a box's columns, only its name can tell a label."""
        if given is None:
            columns = [column for column in table.columns if is_label_name(table.names[column])][:1]
        else:
            columns = [table.find(column, "label_column") for column in given]
        if len(columns) > 1:
            raise ValueError("with a mask or boxes, label_column= takes only one column")
        if not columns or not len(rows := np.flatnonzero(self.has_label())):
            return None
        cells = replace(table.read(columns)[columns[0]].select(rows), role="label")
        values, self.classes = to_labels(cells, classes)
        labels = np.zeros(len(self._index), values.dtype)
        labels[rows] = values
        return labels

    def _group(self) -> Samples | None:
        if self.masks and not isinstance(self.masks, NamedFiles):
            return None
        assert self._index.places
        keys = []
        for start in range(0, len(self._index), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(self._index)))
            names = self._index.names(rows)
            if isinstance(self.masks, NamedFiles):
                names = list(map("{}\n{}".format, names, self.masks.index.names(rows)))
            keys.append(from_strings(names))
        return Samples(Groups(Cells(keys, self._index.places, is_csv=True)))


def fitted_mask(
    align: Alignment, size: Size, turn: Orientation, mask: Any, name: Callable[[], str]
) -> NDArray[Any] | Finding:
    """The mask, or the `Finding` in its place, as it lies on an upright image of `size`."""
    if not isinstance(mask, Finding):
        try:
            _, upright = align([Decoded(_NO_PIXELS, size, turn), mask])
        except ValueError as error:
            return Finding(Verdict.MISMATCHED, reason=str(error))
        if upright.shape == size:
            return np.asarray(upright)
        reason = f"it is {_shown(mask.shape)}, but the image is {_shown(size)}"
        mask = Finding(Verdict.MISMATCHED, reason=reason)
    return Finding(mask.verdict, reason=f"the mask {name()}".strip() + f": {mask.reason}")


def _names(files: Files, rows: Rows) -> list[str]:
    """As the index gives them, unless they are URLs, which may hold secrets."""
    names = files.index.names(rows) if isinstance(files, NamedFiles) else [""] * len(rows)
    return [files.describe(r) if "://" in n else n for r, n in zip(rows, names, strict=True)]


def _shown(size: Sequence[int]) -> str:
    return f"{size[1]}x{size[0]}"
