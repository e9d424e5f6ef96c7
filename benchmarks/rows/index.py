"""Opening a large index, beside pandas, and listing a folder, beside torchvision."""

import resource
import time
from functools import partial

import numpy as np

from benchmarks.harness import OURS, Row, data_folder

ROWS_IN = {"csv": 10_000_000, "parquet": 10_000_000, "jsonl": 1_000_000}
FOLDER_FILES = 100_000


def index_file(kind):
    return data_folder("large-indexes") / f"index.{kind}"


def write_index(kind):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.parquet

    if index_file(kind).exists():
        return
    labels = np.random.default_rng(0).integers(0, 1000, ROWS_IN[kind])
    folders, names = (pa.array(n).cast(pa.string()) for n in (labels, np.arange(len(labels))))
    paths = pc.binary_join_element_wise("train/class_", folders, "/", names, ".JPEG", "")
    table = pa.table({"path": paths, "label": labels})
    if kind == "csv":
        pa.csv.write_csv(table, index_file(kind), pa.csv.WriteOptions(quoting_style="none"))
    elif kind == "parquet":
        pa.parquet.write_table(table, index_file(kind))
    else:
        rows = zip(paths.to_pylist(), labels.tolist(), strict=True)
        index_file(kind).write_text("".join(f'{{"path":"{p}","label":{n}}}\n' for p, n in rows))


def write_folder():
    for number in range(FOLDER_FILES):
        (data_folder(f"large-folder/class_{number % 100}") / f"{number}.jpg").touch()


def our_index(kind):
    from asyncloader import CsvImageDataset

    return partial(CsvImageDataset, index_file(kind))


def pandas_index(kind):
    """What the PyTorch tutorial's dataset does."""
    import pandas as pd

    readers = {"csv": pd.read_csv, "parquet": pd.read_parquet}
    return partial(readers.get(kind, partial(pd.read_json, lines=True)), index_file(kind))


def pandas_with_checks():
    """`read_csv` alone lets a gap, a swallowed line or a backslash through to the training run."""
    read = pandas_index("csv")

    def job():
        table = read()
        odd_paths = table["path"].str.contains(r"[\x00-\x1f\\]", na=True)
        if odd_paths.any() or table["label"].dtype.kind != "i":
            raise ValueError("the index has a fault")

    return job


def write_ids():
    import pyarrow as pa
    import pyarrow.csv

    if not index_file("ids").exists():
        labels = np.random.default_rng(0).integers(0, 1000, ROWS_IN["csv"])
        table = pa.table({"id": np.arange(len(labels)), "label": labels})
        pa.csv.write_csv(table, index_file("ids"))


def our_template():
    from asyncloader import CsvImageDataset

    return partial(CsvImageDataset, index_file("ids"), path_column="{label}/{id:08d}.jpg")


def our_table():
    from asyncloader import TableDataset
    from asyncloader import fields as F

    fields = {"image": F.Image("{label}/{id:08d}.jpg"), "label": F.Label("label")}
    return partial(TableDataset, index_file("ids"), fields | {"id": F.Column("id")})


def pandas_ids():
    """A dataset would then put each path together as it is asked for."""
    import pandas as pd

    return partial(pd.read_csv, index_file("ids"))


def our_folder():
    from asyncloader import ImageFolder

    return partial(ImageFolder, data_folder("large-folder"))


def torchvision_folder():
    from torchvision.datasets import ImageFolder

    return partial(ImageFolder, data_folder("large-folder"))


def seconds(make, *arguments):
    job = make(*arguments)
    # A virtual machine is slow to give memory that it has not used lately. Without this, the first
    # contender would pay for the memory of the next. numpy asks for huge pages, as Arrow does.
    len([np.ones(1 << 29, np.uint8), bytearray(b"1") * (1 << 30)])
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def megabytes(make, *arguments):
    """How far the job raises the peak of resident memory, imports aside."""
    job = make(*arguments)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    job()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000


def index_row(name, kind, meter, unit):
    contenders = {
        OURS: partial(meter, our_index, kind),
        "pandas": partial(meter, pandas_index, kind),
    }
    if name == "index-csv":
        contenders["pandas, checking paths and labels"] = partial(meter, pandas_with_checks)
    return Row(
        name,
        f"open a {kind} index of {ROWS_IN[kind]:,} rows",
        contenders,
        unit,
        lower_is_better=True,
        prepare=partial(write_index, kind),
    )


ROWS = [
    *(index_row(f"index-{kind}", kind, seconds, "s") for kind in ROWS_IN),
    index_row("index-csv-memory", "csv", megabytes, "MB"),
    Row(
        "index-template",
        f"open a csv index of {ROWS_IN['csv']:,} ids, with a template for the paths",
        {OURS: partial(seconds, our_template), "pandas": partial(seconds, pandas_ids)},
        "s",
        lower_is_better=True,
        prepare=write_ids,
    ),
    Row(
        "index-table",
        f"open a TableDataset of {ROWS_IN['csv']:,} rows, with a template, a label and an id",
        {OURS: partial(seconds, our_table), "pandas": partial(seconds, pandas_ids)},
        "s",
        lower_is_better=True,
        prepare=write_ids,
    ),
    Row(
        "index-folder",
        f"list an ImageFolder of {FOLDER_FILES:,} files",
        {OURS: partial(seconds, our_folder), "torchvision": partial(seconds, torchvision_folder)},
        "s",
        lower_is_better=True,
        prepare=write_folder,
    ),
]
