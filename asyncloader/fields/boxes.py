"""The field for bounding boxes."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.fields.base import CellField, Frame, Values, checked_frame
from asyncloader.index import Cells, Rows
from asyncloader.index.columns import Column
from asyncloader.index.lists import holds_lists_of_lists, items_of, split_lists, to_matrix
from asyncloader.index.numbers import to_numbers
from asyncloader.transforms import marks


class Boxes(CellField):
    """Bounding boxes, as float32 `(N, 4)` in pixels: left, top, right and bottom.

    A row whose box cells are all empty has no box.

    Args:
        columns: Four columns, or one column whose cells are lists of four numbers, or lists of such
            lists.
        format: What the cells' numbers are: `"xyxy"`, `"xywh"` or `"cxcywh"`.
        normalized: Whether the numbers are fractions of the image's sides. It is required if they
            all look like fractions.
        frame: Whether the boxes were drawn on the `"stored"` or the `"upright"` pixels of a photo
            that has an EXIF rotation. It is required for such a photo.
    """

    def __init__(
        self,
        columns: Column | Iterable[Column],
        format: marks.BoxFormat = "xyxy",
        *,
        normalized: bool | None = None,
        frame: Frame | None = None,
    ) -> None:
        super().__init__(columns)
        if len(self.columns) not in (1, 4):
            raise ValueError(f"Boxes takes four columns, or one of lists, not {self.source!r}")
        marks.Boxes([], format)  # refuses a wrong format now
        self.format = format
        self.normalized = normalized
        self.frame = checked_frame(frame)

    def convert(self, cells: Sequence[Cells]) -> "BoxValues":
        if len(cells) == 1 and holds_lists_of_lists(cells[0]):
            boxes, starts = split_lists(cells[0])
            numbers = to_matrix(boxes, _numbers, width=4)
            corners = self._corners([boxes], numbers, np.ones(len(boxes), bool))
            return BoxValues(corners, starts, are_listed=True)
        if len(cells) == 1:
            numbers = to_matrix(cells[0], _numbers, width=4, may_be_empty=True)
        else:
            numbers = np.stack(list(map(_numbers, cells)), axis=1)
        present = ~np.isnan(numbers).all(axis=1)
        starts = np.append(0, present.cumsum())
        are_listed = len(cells) == 1 and not present.any()  # as in a split without any box
        return BoxValues(self._corners(cells, numbers, present), starts, are_listed)

    def _corners(
        self, cells: Sequence[Cells], numbers: NDArray[Any], present: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        for column, coordinates in zip(itertools.cycle(cells), numbers.T):
            problem = "{cell} is no coordinate; a row has all four of a box's numbers, or none"
            column.refuse_rows(present & ~np.isfinite(coordinates), problem)
        corners = np.asarray(marks.Boxes(numbers, self.format))
        self._refuse_inverted(cells[0], corners)
        if present.any():
            self._refuse_other_unit(cells[0], numbers, present)
        return corners.astype(np.float32)[present]

    def _refuse_inverted(self, cells: Cells, corners: NDArray[Any]) -> None:
        fix = '; if it gives a width and a height, pass format="xywh"' * (self.format == "xyxy")
        inverted = (corners[:, 2:] < corners[:, :2]).any(axis=1)
        cells.refuse_rows(inverted, f"the box ends before it starts{fix}")

    def _refuse_other_unit(
        self, cells: Cells, numbers: NDArray[Any], present: NDArray[np.bool_]
    ) -> None:
        # Fractions may reach a little past the image's edge.
        in_pixels = (numbers >= 2).any(axis=1)
        if self.normalized:
            cells.refuse_rows(in_pixels, "the box is in pixels, but normalized=True")
        elif self.normalized is None and not in_pixels.any():
            cells.refuse_rows(
                present,
                "the boxes seem to be fractions of the image's sides; pass normalized=True, "
                "or normalized=False if they are pixels",
            )


class BoxValues(Values):
    """Row `i` has the boxes from `starts[i]` up to `starts[i + 1]`."""

    def __init__(self, corners: NDArray[np.float32], starts: Rows, are_listed: bool) -> None:
        self._corners = corners
        self.starts = starts
        self.are_listed = are_listed
        """Whether each cell is a list of boxes."""
        self.present = starts[1:] > starts[:-1]
        """Whether each row has a box."""

    def counts(self, rows: Rows) -> Rows:
        return self.starts[rows + 1] - self.starts[rows]

    def take(self, rows: Rows) -> Sequence[Any]:
        bounds = zip(self.starts[rows].tolist(), self.starts[rows + 1].tolist(), strict=True)
        return [self._corners[start:stop].copy() for start, stop in bounds]

    def together(self, rows: Rows) -> NDArray[np.float32]:
        return self._corners[items_of(self.starts, rows)]


def _numbers(cells: Cells) -> NDArray[np.float64]:
    return to_numbers(cells, fill=np.nan).astype(np.float64, copy=False)
