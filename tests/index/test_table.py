import json
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from asyncloader.index import IndexFileError, TextOptions, open_table, read_index, source
from asyncloader.index.globs import expand_globs
from asyncloader.index.numbers import as_it_is
from asyncloader.storage import Reader
from tests.support.indexes import table, written
from tests.support.server import Server

COLUMNS = {"path": ["a.jpg", "b.jpg"], "Label": ["dog", "cat"], "box": [[1, 2], []]}
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
EXPECTED = ["a.jpg", "b.jpg"], [1, 0], ["cat", "dog"]


def cells_of(found, name):
    column = found.find(name, "column")
    cells = as_it_is(found.read([column])[column])
    return cells.take(np.arange(len(cells)))


def column_in(given, name, **options):
    with open_table(given, options=TextOptions(**options)) as found:
        return cells_of(found, name)


def parquet(path, columns):
    pa.parquet.write_table(pa.table(columns), path)
    return path


FORMS = {
    "columns": lambda _: COLUMNS,
    "numpy": lambda _: COLUMNS | {"path": np.array(COLUMNS["path"])},
    "rows": lambda _: ROWS,
    "arrow": lambda _: pa.concat_tables([pa.table(COLUMNS)[:1], pa.table(COLUMNS)[1:]]),
    "parquet": lambda folder: parquet(folder / "index", COLUMNS),
    "json lines": lambda folder: written(folder, "\n".join(map(json.dumps, ROWS))),
    "json rows": lambda folder: written(folder, json.dumps(ROWS, indent=1)),
    "json columns": lambda folder: written(folder, json.dumps(COLUMNS)),
    "json of pandas": lambda folder: written(
        folder, json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()})
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(tmp_path, form):
    index = read_index(FORMS[form](tmp_path))
    assert table(index) == EXPECTED
    later = pickle.loads(pickle.dumps(index.table))
    assert (len(later), cells_of(later, "BOX"), cells_of(later, 1)) == (
        2,
        [[1, 2], []],
        ["dog", "cat"],
    )


@pytest.mark.full
def test_data_frames():
    import pandas as pd
    import polars as pl

    frame = pd.DataFrame(COLUMNS, index=[7, 3])
    kinds = frame.astype({"Label": pd.CategoricalDtype(["unused", "dog", "cat"]), "path": object})
    polars = pl.DataFrame(COLUMNS).cast({"Label": pl.Categorical})
    for given in frame, kinds, frame.set_index("path"), frame.set_index(["Label", "path"]), polars:
        assert table(read_index(given)) == EXPECTED
        assert column_in(given, "box") == [[1, 2], []]
    mixed = pd.DataFrame({"id": pd.Series([2**53 + 1, 0.5, pd.NA], dtype=object)})
    assert column_in(mixed, "id") == [str(2**53 + 1), "0.5", ""]
    assert column_in(pd.DataFrame({"n": pd.array([2**62 + 1, None])}), "n") == [2**62 + 1, None]


@pytest.mark.full
def test_later_changes_to_a_data_frame_are_not_followed():
    import pandas as pd

    frame = pd.DataFrame({"path": ["a.jpg", "b.jpg"], "label": [5, 3]})
    index = read_index(frame)
    frame.loc[0, "label"] = 9
    frame["label"] += 1
    assert cells_of(index.table, "label") == [5, 3]


def test_a_table_in_memory_is_relative_to_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_index(COLUMNS).describe(1) == f"the table, row 1: {tmp_path / 'b.jpg'}"


def test_bytes_and_structs_are_kept(tmp_path):
    images = [{"bytes": b"\xff\xd8", "path": None}, None]
    for given in {"image": images}, parquet(tmp_path / "index", {"image": images}):
        assert column_in(given, "image") == images


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ([], "no rows"),
        ({"path": []}, "no rows"),
        ({"path": ["a.jpg"], "label": [1, 2]}, "'path' has 1, 'label' has 2"),
        ({"path": "a.jpg"}, "'path' must be a list of cells"),
        ([("a.jpg", 1)], "each row must map names to cells"),
        ({"path": ["a.jpg"], "label": [object()]}, "'label' cannot be used: it holds object"),
        ([{"path": "a.jpg", "label": 1}, {"path": "b.jpg"}], "row 1: the label is empty"),
        ({"path": ["a.jpg", "b.jpg"], "label": ["cat", np.nan]}, "row 1: the label is empty"),
    ],
)
def test_faults_in_memory(given, problem):
    with pytest.raises(IndexFileError, match=problem):
        read_index(given)


def test_a_column_that_is_not_asked_for_may_hold_anything():
    assert table(read_index(COLUMNS | {"thing": [object(), 1]})) == EXPECTED


def test_every_column_has_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 12)
    path = written(tmp_path, "a,label\n1,\n\n,\n,2\na,label\na,3\n4,label\n")
    assert column_in(path, "a", header=True) == ["1", "", "a", "4"]
    assert column_in(path, "label", header=True) == ["", "2", "3", "label"]


def test_json_lines_may_change_a_columns_type(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1)

    def read(*values):
        return column_in(written(tmp_path, "".join(f'{{"n": {v}}}\n' for v in values)), "n")

    assert repr(read("null", 1, 0.5)) == "[None, 1.0, 0.5]"
    assert read(2**53 + 1, 0.5) == [str(2**53 + 1), "0.5"]
    assert read(1, '"007"') == ["1", "007"]
    assert read("[]", "[1]", "[0.5]") == [[], [1], [0.5]]


def test_several_files_are_one_table(tmp_path):
    first = written(tmp_path, "path,label\na.jpg,dog\n", "part-1.csv")
    second = written(tmp_path, "Label;note;path\n\ncat;;b.jpg\n", "part-2.csv")
    typed = parquet(tmp_path / "other", {"label": ["cat"], "path": ["b.jpg"]})
    for given in [first, second], tmp_path / "part-*.csv", [tmp_path / "*-1.csv", typed]:
        assert table(read_index(given)) == EXPECTED
    assert "part-2.csv, line 3" in read_index([first, second]).describe(1)
    with pytest.raises(IndexFileError, match=r"part-1\.csv: it must have one column 'note'"):
        column_in([second, first], "note")
    with pytest.raises(FileNotFoundError, match="no file matches"):
        read_index(tmp_path / "*.tsv")
    assert len(read_index(written(tmp_path, "a.jpg\n", "part[1].csv"))) == 1


def test_files_in_several_folders_need_a_base_for_relative_paths(tmp_path):
    (tmp_path / "inner").mkdir()
    for name in "a.csv", "inner/a.csv":
        written(tmp_path, "path,url\na.jpg,https://h/a.jpg\n", name)
    with pytest.raises(IndexFileError, match="several folders"):
        read_index(tmp_path / "**/a.csv", path_column="path")
    assert len(read_index(tmp_path / "**/a.csv", tmp_path, path_column="path")) == 2
    assert len(read_index(tmp_path / "**/a.csv", path_column="url")) == 2


@pytest.mark.parametrize("pattern", ["*.csv", "**/*.csv", "*/?.csv", "a/**", "[ab]/**/*.csv"])
def test_a_bucket_is_matched_as_a_folder_is(tmp_path, pattern):
    keys = ["1.csv", ".2.csv", "a/1.csv", "a/b/3.csv", "a/.c/4.csv", "a/5.txt", "c/10.csv"]
    for key in keys:
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).touch()

    class Listed(Reader):
        async def list(self, uri, *, recursive):
            folder = tmp_path / uri.removeprefix("s3://bucket/")
            return await super().list(folder, recursive=recursive)

    local = expand_globs([tmp_path / pattern], Reader())
    remote = [f"s3://bucket/{os.path.relpath(path, tmp_path)}" for path in local]
    assert expand_globs([f"s3://bucket/{pattern}"], Listed()) == remote


def test_a_later_column_is_never_from_a_changed_file(tmp_path):
    path = written(tmp_path, "path,label,fold\na.jpg,1,4\nb.jpg,2,5\n")
    with Server(tmp_path) as server:
        tables = [read_index(given).table for given in (path, f"{server.url}/index.csv")]
        assert [cells_of(found, "fold") for found in tables] == [[4, 5]] * 2
        path.write_text("path,label,fold\nb.jpg,2,5\na.jpg,1,4\n")
        os.utime(path, (0, 0))
        for found in tables:
            with pytest.raises(IndexFileError, match="has changed"):
                cells_of(found, "fold")
