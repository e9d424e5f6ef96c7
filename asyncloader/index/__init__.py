"""Index files: tables of paths and labels in CSV, Parquet or JSON Lines."""

from asyncloader.index.reading import read_index
from asyncloader.index.source import IndexFile, IndexFileError
from asyncloader.index.table import Index

__all__ = ["Index", "IndexFile", "IndexFileError", "read_index"]
