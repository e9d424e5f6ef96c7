"""Writing an index file and seeing what it is read as."""

import numpy as np

from asyncloader.index import read_index


def written(folder, content, name="index.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def table(index):
    """The paths, the labels and the classes."""
    rows = np.arange(len(index))
    return index.names(rows), np.asarray(index.targets(rows)).tolist(), index.classes


def read(folder, content, **options):
    return table(read_index(written(folder, content), **options))


def lines_of(index):
    return list(map(index.line, range(len(index))))
