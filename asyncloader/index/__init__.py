"""Tables in CSV, Parquet, JSON or memory, and the index of paths and labels that one gives."""

from asyncloader.index.cells import Cells, Rows
from asyncloader.index.index import Index
from asyncloader.index.reading import read_index
from asyncloader.index.source import IndexFile, IndexFileError, TextOptions
from asyncloader.index.table import Table, TableSource, open_table

__all__ = [
    "Cells",
    "Index",
    "IndexFile",
    "IndexFileError",
    "Rows",
    "Table",
    "TableSource",
    "TextOptions",
    "open_table",
    "read_index",
]
