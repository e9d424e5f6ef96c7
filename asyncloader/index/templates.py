"""Paths that are put together from a row's cells, as by "{class}/{id:06d}.jpg"."""

import os
import re
import string
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple
from urllib.parse import quote

from asyncloader.index.cells import Cells, Rows
from asyncloader.index.columns import Column
from asyncloader.index.strings import matching
from asyncloader.index.table import Table
from asyncloader.storage import is_remote, redact
from asyncloader.storage.uris import is_bucket, local_path

_SPEC = re.compile(r"(0\d\d?)?(d|\.\d\d?f)|(0>?\d\d?)?")
_CELLS_FOR = {"d": r"^[-+]?\d{1,99}(\.0*)?$", "f": r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?$"}


class Field(NamedTuple):
    before: str
    """The text between the previous field and this one."""

    column: int
    spec: str


def names_in(source: Column | None) -> list[str]:
    """The names that `source` may mention, whether it is a name or a template."""
    if not isinstance(source, str):
        return []
    return [source, *(name for name in re.findall(r"\{([^{}:]+)", source) if not name.isdecimal())]


class Template:
    """A column's name or position, or a template. A field is only ever looked up as a column."""

    def __init__(self, table: Table, source: Column, setting: str) -> None:
        self.fields: list[Field] = []
        self.end = ""
        if not isinstance(source, str) or "{" not in source or table.matches(source):
            self.fields.append(Field("", table.find(source, setting), ""))
            return
        shown = f"{setting}={redact(source)!r}"
        try:
            parts = list(string.Formatter().parse(os.path.expanduser(local_path(source))))
        except ValueError as error:
            raise ValueError(f"{shown} is not a template: {error}") from None
        for text, name, spec, conversion in parts:
            self.end += text.replace("\\", "/")
            if name is not None:
                if conversion or not _SPEC.fullmatch(spec or ""):
                    raise ValueError(f"{shown} may have fields like {{a}}, {{a:06d}} or {{a:.2f}}")
                wanted = int(name) if name.isdecimal() and not table.matches(name) else name
                column = table.find(wanted, f"in {shown}, the field")
                self.fields.append(Field(self.end, column, spec or ""))
                self.end = ""
        if not self.fields:
            raise ValueError(f"{shown} names no column")

    @property
    def columns(self) -> list[int]:
        return [field.column for field in self.fields]

    @property
    def start(self) -> str:
        return self.fields[0].before

    @property
    def is_one_column(self) -> bool:
        return self.fields == [Field("", self.columns[0], "")] and not self.end


class FilledTemplate:
    """A template's paths, which are made only for the rows that are asked for."""

    def __init__(self, template: Template, text: Mapping[int, Cells]) -> None:
        self._template = template
        self._cells = [text[column].joined() for column in template.columns]
        self._in_url = is_remote(template.start) and not is_bucket(template.start)
        for (_, _, spec), cells in zip(template.fields, self._cells, strict=True):
            if spec[-1:] in _CELLS_FOR and not cells.are_integers:
                _refuse_unfit(cells, spec)

    def __len__(self) -> int:
        return len(self._cells[0])

    def take(self, rows: Rows) -> list[str]:
        paths = [""] * len(rows)
        for (before, _, spec), cells in zip(self._template.fields, self._cells, strict=True):
            parts: Iterable[str] = map(str, cells.take(rows))
            if spec:
                parts = map(_formatter(spec), parts)
            if self._in_url:  # a cell's `?` or `#` is part of a name
                parts = (quote(part, safe="/:") for part in parts)
            paths = [path + before + part for path, part in zip(paths, parts, strict=True)]
        return [path + self._template.end for path in paths]


def _refuse_unfit(text: Cells, spec: str) -> None:
    problem = f"{{cell}} is not a {'whole ' * spec.endswith('d')}number, which :{spec} needs"
    text.refuse(lambda cells: ~matching(cells, _CELLS_FOR[spec[-1]]), problem)


def _formatter(spec: str) -> Callable[[str], str]:
    if spec.endswith("d"):
        return lambda cell: format(int(cell.partition(".")[0]), spec)
    if spec.endswith("f"):
        return lambda cell: format(float(cell), spec)
    return lambda cell: cell.rjust(int(spec.replace(">", "")), "0")
