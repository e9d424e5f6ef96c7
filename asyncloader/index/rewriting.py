"""Copying an index file without some of its rows."""

import gzip
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, cast

import numpy as np

from asyncloader.index.source import IndexFile, starts_with

Spans = Sequence[tuple[int, int | None]]


def copy_without(file: IndexFile, spans: Spans, destination: str) -> None:
    """Leave out the lines from each start up to its stop. `destination` may be the file itself."""
    partial = Path(f"{destination}.{os.getpid()}.partial")
    opener = gzip.open if destination.endswith(".gz") else open
    try:
        with file.open() as source, opener(partial, "wb") as target:
            copy = _copy_parquet if starts_with(source, b"PAR1") else _copy_text
            copy(file, source, cast(IO[bytes], target), spans)
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


def _copy_text(file: IndexFile, source: IO[bytes], target: IO[bytes], spans: Spans) -> None:
    with file.as_text(source, newline="") as lines, file.as_text(target, newline="") as copy:
        line = 1
        for start, stop in spans:
            copy.writelines(itertools.islice(lines, start - line))
            if stop is None:
                return
            next(itertools.islice(lines, stop - start - 1, None), None)
            line = stop
        copy.writelines(lines)


def _copy_parquet(file: IndexFile, source: IO[bytes], target: IO[bytes], spans: Spans) -> None:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(source)
    kept = np.ones(table.metadata.num_rows, bool)
    kept[[start - 1 for start, _ in spans]] = False
    with pyarrow.parquet.ParquetWriter(target, table.schema_arrow) as writer:
        for batch in table.iter_batches(use_threads=False):
            writer.write_batch(batch.filter(kept[: len(batch)]))
            kept = kept[len(batch) :]
