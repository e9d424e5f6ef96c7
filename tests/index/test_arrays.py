from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from asyncloader.index.arrays import from_values
from tests.support.loading import run_program


@pytest.mark.parametrize(
    "values",
    [
        [1, None, -(2**63)],
        [True, None],
        [0.5, None],
        ["é", None, ""],
        [b"\xff", None],
        [[1, 2], None, [], [None]],
        [{"bytes": b"a", "path": None}, None, {"bytes": None, "path": "b"}],
        [None],
    ],
)
def test_values_come_back_as_they_were(values):
    assert repr(from_values(values).to_pylist()) == repr(values)


@pytest.mark.parametrize(
    ("values", "held"),
    [
        ([1, 0.5], [1.0, 0.5]),
        ([2**53 + 1, 0.5], [str(2**53 + 1), "0.5"]),
        ([10**30, 1], [str(10**30), "1"]),
        (["a", 1, float("nan")], ["a", "1", None]),
        ([PurePosixPath("a/b.jpg")], ["a/b.jpg"]),
        ([np.int8(1), 2], [1, 2]),
        ([np.arange(2), (3,)], [[0, 1], [3]]),
    ],
)
def test_values_of_several_types_lose_nothing(values, held):
    assert repr(from_values(values).to_pylist()) == repr(held)


def test_nothing_tries_to_import_pandas(tmp_path):
    (tmp_path / "plain.csv").write_text("path,label\na\\b.jpg,1\n\npath,label\nc.jpg,0.5\n")
    (tmp_path / "lines.csv").write_text('path,label,note\na.jpg, "cat","x\ny"\n')
    (tmp_path / "index.jsonl").write_text('{"path": "a.jpg", "label": true}\n')
    pa.parquet.write_table(pa.table({"path": ["a.jpg"], "label": [1]}), tmp_path / "index.parquet")
    (tmp_path / "index.json").write_text('[{"path": "a.jpg", "label": 1, "box": [1, null]}]')
    (tmp_path / "folder/cat").mkdir(parents=True)
    (tmp_path / "folder/cat/a.jpg").touch()
    done = run_program(
        f"""
        import pathlib, sys
        class Watch:
            def find_spec(name, *_):
                if name == "pandas": print(name)
        sys.meta_path.insert(0, Watch)
        from asyncloader import CsvImageDataset, ImageFolder
        for path in pathlib.Path({str(tmp_path)!r}).iterdir():
            (ImageFolder if path.is_dir() else CsvImageDataset)(path).index.fingerprint()
            print("read")
        table = {{"id": [7], "label": ["cat"]}}
        CsvImageDataset(table, path_column="{{id}}.jpg").index.fingerprint()
        """
    )
    assert done.stdout == "read\n" * 6
