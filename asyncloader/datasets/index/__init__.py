"""Index files: tables of paths and labels in CSV, Parquet or JSON Lines."""

from asyncloader.datasets.index.reading import read_index
from asyncloader.datasets.index.source import IndexFile, IndexFileError
from asyncloader.datasets.index.table import Index

__all__ = ["Index", "IndexFile", "IndexFileError", "read_index"]
