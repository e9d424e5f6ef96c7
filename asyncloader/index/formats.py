"""Telling a file's format by its content: URLs and temporary files often have no extension."""

from collections.abc import Sequence
from dataclasses import replace

from asyncloader.index.blocks import TableFormat
from asyncloader.index.delimited import CsvFormat
from asyncloader.index.layout import find_layout
from asyncloader.index.memory import MemoryFormat
from asyncloader.index.parquet import ParquetFormat
from asyncloader.index.source import PARQUET, IndexFile, TextOptions, head_lines

_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"BZh91AY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x89PNG": "a PNG image",
    b"ARROW1": "a Feather file",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"version https://git-lfs": "a Git LFS pointer",
}


def find_format(
    file: IndexFile, options: TextOptions, known_names: Sequence[str], base: str
) -> TableFormat:
    """`known_names` help to tell a header, and the files in `base` to tell a delimiter."""
    with file.open() as data:
        magic = PARQUET if file.ranged else data.read(32)
    if magic.startswith(PARQUET):
        return ParquetFormat(replace(file, unit="row"))
    for other, kind in _OTHER_FORMATS.items():
        if magic.startswith(other):
            raise file.error(None, f"this is {kind}, not CSV, Parquet or JSON")
    with file.open_text() as text:
        lines = head_lines(text, options.skip_rows)
        start = "".join("".join(lines)[:4096].split())
        if "\0" in start:
            raise UnicodeError("it holds zero bytes")
    if start.startswith(('{"', "[{", '[["', '["')) or start == "[]":
        from asyncloader.index.json_files import JsonLinesFormat, is_json_lines, read_document

        if is_json_lines(lines):
            return JsonLinesFormat(file, lines, options.skip_rows)
        document = read_document(file, options.skip_rows)
        return MemoryFormat(replace(file, unit="row"), document, first_row=1)
    layout = find_layout(file, lines, options, known_names, base)
    return CsvFormat(file, layout, lines, options.skip_rows)
