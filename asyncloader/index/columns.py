"""Which columns hold the paths and the labels."""

import re
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from asyncloader.index.blocks import Sheet
from asyncloader.index.source import IndexFile

Column = str | int

_PATH_NAME = re.compile(
    r"(image|img|video|clip|photo|picture|file|rel|relative|full)?"
    r"(path|filepath|file|filename|url|uri|)|fname|(image|img|video|clip)name"
)
_LABEL_NAME = re.compile(r"(label|class|category|target)(s|es|id|idx|index|name|label)?")
_NEVER_LABEL_NAME = re.compile(
    r"id|idx|index|no|nr|row(id|no|num|number)?|(unnamed|indexlevel|level)\d+"
    r"|(image|img|video|clip|photo|picture|file)id"
    r"|(n|nb|num|numberof|total)?frames|frames?(count|num)"
)
_EXTENSION = re.compile(
    r"\.(jpe?g|jfif|png|webp|bmp|tiff?|gif|p[pgbn]m|avif|heic|mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv"
    r"|flv)$",
    re.IGNORECASE,
)
_URL = re.compile(r"[a-z][a-z0-9]+://", re.IGNORECASE)


def is_path_name(name: str) -> bool:
    return bool(_plain(name) and _PATH_NAME.fullmatch(_plain(name)))


def is_label_name(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(_plain(name)))


def has_extension(cell: str) -> bool:
    return bool(_EXTENSION.search(cell))


def looks_like_file(cell: str) -> bool:
    return has_extension(cell) or bool(_URL.match(cell))


def choose_columns(
    file: IndexFile,
    sheet: Sheet,
    path: Column | None,
    labels: Sequence[Column] | None,
    frame_count: Column | None = None,
) -> list[int]:
    """The position of the path column, then those of the label columns and the frame counts."""
    chooser = _Chooser(file, sheet)
    chosen = [chooser.find(label, "label_column") for label in labels or ()]
    counts = [] if frame_count is None else [chooser.find(frame_count, "frame_count_column")]
    taken = chosen + counts
    first = chooser.usual_path(taken) if path is None else chooser.find(path, "path_column")
    if first in chosen:
        raise file.error(None, f"column {chooser.title(first)} cannot be both path and label")
    return [first, *(chooser.usual_label(first, counts) if labels is None else chosen), *counts]


def refuse_running_number(
    file: IndexFile, sheet: Sheet, path: int, label: int, values: NDArray[Any]
) -> None:
    """For a column that is the label only since there is no other."""
    name = sheet.names[label]
    if is_label_name(name) or values.dtype.kind != "i" or len(values) < 2:
        return
    running = (values[1:] > values[:-1]).all()  # the numbers of a filtered table have gaps
    if label > path:  # where lists without a header have their labels
        first, last = int(values[0]), int(values[-1])
        running &= bool(name) and first in (0, 1) and last - first + 1 == len(values) > 2
    if running:
        raise file.error(
            None,
            f"column {_Chooser(file, sheet).title(label)} seems to number the rows; pass "
            "label_column=[] to load without labels, or label_column= if it holds the labels",
        )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


class _Chooser:
    def __init__(self, file: IndexFile, sheet: Sheet) -> None:
        self.file = file
        self.names = [name.strip() for name in sheet.names]
        self.cells = [[row[i] for row in sheet.head if row[i]] for i in range(len(self.names))]
        self.present = [i for i, name in enumerate(self.names) if name or self.cells[i]]
        self.holding_files = [i for i in self.present if any(map(looks_like_file, self.cells[i]))]

    def title(self, column: int) -> str:
        return repr(self.names[column] or self.present.index(column))

    def titles(self, columns: Sequence[int]) -> str:
        return ", ".join(map(self.title, columns))

    def find(self, wanted: Column, setting: str) -> int:
        if isinstance(wanted, str):
            name = wanted.strip()
            found = [i for i in self.present if self.names[i] == name] or [
                i for i in self.present if self.names[i].casefold() == name.casefold()
            ]
        else:
            found = self.present[wanted:][:1] if wanted >= -len(self.present) else []
        if len(found) != 1:
            raise self.file.error(
                None,
                f"{setting}={wanted!r} matches {len(found) or 'none'} of the columns, "
                f"which are {self.titles(self.present)}",
            )
        return found[0]

    def usual_path(self, taken: Sequence[int]) -> int:
        free = [i for i in self.present if i not in taken]
        named = [i for i in free if is_path_name(self.names[i])]
        files = [i for i in free if i in self.holding_files]
        others = [i for i in free if self.names[i] or not any(self.names)]
        first = [i for i in others if not is_label_name(self.names[i])][:1]
        return self._only([i for i in named if i in files] or files or named or first, "path")

    def usual_label(self, path: int, taken: Sequence[int]) -> list[int]:
        others = [i for i in self.present if i != path and i not in taken]
        others = [i for i in others if not is_path_name(self.names[i])]
        if named := [i for i in others if is_label_name(self.names[i])]:
            return [self._only(named, "label")]
        if any(self.names):
            # Data frames are often saved with their row numbers, in a first column with no name.
            others = [i for i in others if self.names[i] or i > path]
            others = [i for i in others if not _NEVER_LABEL_NAME.fullmatch(_plain(self.names[i]))]
        others = [i for i in others if self.cells[i]] or others
        if len(others) == 1 and others[0] in self.holding_files:
            raise self.file.error(
                None,
                f"column {self.title(others[0])} holds files; pass label_column=[] to load without "
                "labels, or label_column= if its cells are class names",
            )
        return [self._only(others, "label")] if others else []

    def _only(self, candidates: Sequence[int], role: str) -> int:
        if len(candidates) != 1:
            raise self.file.error(
                None,
                f"cannot tell which of the columns {self.titles(candidates or self.present)} "
                f"holds the {role}s; pass {role}_column="
                + (" (a list for several, [] for none)" if role == "label" else ""),
            )
        return candidates[0]
