"""The cells that paths are made of: checked, tidied, and kept from naming what they must not."""

import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.index.cells import Cells
from asyncloader.index.index import Index
from asyncloader.index.strings import bytes_of, holds_any, is_empty, matching
from asyncloader.index.table import Table
from asyncloader.index.templates import FilledTemplate, Template
from asyncloader.storage import is_remote

_URL = r"^[A-Za-z][A-Za-z0-9+.-]+://"
_ABSOLUTE = r"^(/|~|[A-Za-z]:|(?i:file):)"
_CLIMBING = r"(^|/)\.\.[. ]*(/|$)"
# With the text beside it, part of a path can complete a `..`, a drive or a scheme.
_COMPLETING = r"(^|/)\.[. ]*(/|$)|^[/:]|:/"
_NEAR_MISSES = ["./{}", "{}.jpg", "{}.jpeg", "{}.JPEG", "{}.JPG", "{}.png", "{}.tif", "{}.mp4"]
_NOT_LOCAL = (
    "a remote index cannot name a local file, as {cell} does; to allow it, save a local copy"
)


def index_of(table: Table, template: Template, cells: Mapping[int, Cells]) -> Index:
    """The files that a column or a template names. `cells` holds the template's columns."""
    first = cells[template.columns[0]]
    if template.is_one_column:
        index = index_of_column(first, table.base)
    else:
        index = _index_of_template(template, cells, table.base)
    if not table.has_one_base and not _is_anchored(template, first):
        raise table.error(
            "the table's files lie in several folders; pass the one that its paths start from, "
            "as root=, img_dir= or video_dir="
        )
    if template.is_one_column and index.local:
        _refuse_near_miss(index, table, first)
    index.table = table
    return index


def index_of_column(cells: Cells, base: str) -> Index:
    text, has_urls = _tidied(replace(cells, role="path"), is_whole_path=True)
    if _has_remote_file(cells):
        forbidden = _ABSOLUTE if is_remote(base) else f"{_ABSOLUTE}|{_CLIMBING}"
        _refuse_local(text, forbidden)
    return Index(text.joined(), base, places=cells.places, local=not (has_urls or is_remote(base)))


def _index_of_template(template: Template, cells: Mapping[int, Cells], base: str) -> Index:
    text, local = {}, not is_remote(base)
    for number, (before, column, _) in enumerate(template.fields):
        local &= "://" not in before
        if cells[column].are_integers:  # they cannot break any rule
            text[column] = cells[column]
            continue
        text[column], has_urls = _tidied(cells[column])
        local &= not has_urls
        # The template is the user's own, so only the cells are held to the rules.
        if _has_remote_file(text[column]) and not is_remote(template.start):
            if number or before:
                text[column].refuse(lambda parts: matching(parts, _COMPLETING), _NOT_LOCAL)
            else:
                _refuse_local(text[column], f"{_ABSOLUTE}|{_COMPLETING}")
    return Index(FilledTemplate(template, text), base, places=text[column].places, local=local)


def _refuse_near_miss(index: Index, table: Table, cells: Cells) -> None:
    """Many tables give ids without the extension, and some put a slash before relative paths."""
    names = index.names(index.rows([0, len(index) // 2, -1]))
    if any(os.path.exists(os.path.join(index.base, name)) for name in names):
        return
    field = cells.name if cells.name.isidentifier() else table.columns.index(cells.column)
    for pattern in _NEAR_MISSES:
        if all(os.path.isfile(os.path.join(index.base, pattern.format(name))) for name in names):
            template = pattern.format(f"{{{field}}}")
            raise cells.places.error(
                0,
                f"there is no file {names[0]!r}, but there is {pattern.format(names[0])!r}; "
                f'use a template, as in path_column="{template}" or fields.Image("{template}")',
            )


def _tidied(cells: Cells, is_whole_path: bool = False) -> tuple[Cells, bool]:
    """As text with forward slashes, and whether any is a URL."""
    text = cells.text()
    if text.find(_is_unusual) is None:
        return text, False
    has_urls = text.any_match(_URL)
    if not (has_urls and is_whole_path):  # in a list of links, an empty cell is one more dead link
        text.refuse(is_empty, "{cell} is empty")
    problem = "{cell} holds a line break or a control character; is a quote not closed?"
    text.refuse(_is_broken, problem)
    return text.convert(_with_forward_slashes), has_urls


def _is_unusual(paths: pa.Array) -> NDArray[np.bool_]:
    """One look at a chunk's bytes spares most tables all the other checks."""
    if _has_controls(paths) or holds_any(paths, b":\\"):
        return np.ones(len(paths), bool)
    return is_empty(paths)


def _has_controls(paths: pa.Array) -> bool:
    return bool(bytes_of(paths).min(initial=255) < ord(" "))


def _is_broken(paths: pa.Array) -> NDArray[np.bool_]:
    return matching(paths, r"[\x00-\x1f]") if _has_controls(paths) else np.zeros(len(paths), bool)


def _with_forward_slashes(paths: pa.Array) -> pa.Array:
    if not holds_any(paths, b"\\"):
        return paths
    forward = pc.replace_substring(paths, "\\", "/")
    return pc.if_else(pc.match_substring_regex(paths, _URL), paths, forward)


def _has_remote_file(cells: Cells) -> bool:
    return any(is_remote(file.uri) for file in cells.places.files)


def _refuse_local(text: Cells, forbidden: str) -> None:
    def is_local(paths: pa.Array) -> NDArray[np.bool_]:
        if not (local := matching(paths, forbidden)).any():
            return local
        return local & ~matching(paths, _URL) | matching(paths, "^(?i:file):")

    text.refuse(is_local, _NOT_LOCAL)


def _is_anchored(template: Template, first: Cells) -> bool:
    """Whether the paths need no folder to start from."""
    if template.start:
        return is_remote(template.start) or template.start.startswith("/")
    return first.text().all_match(rf"{_URL}|^(/|[A-Za-z]:[/\\])")
