import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from asyncloader.index.arrays import GrowingArray
from tests.support.loading import run_program


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_a_growing_array_keeps_what_it_was_given(monkeypatch, platform):
    monkeypatch.setattr(sys, "platform", platform)
    array = GrowingArray(np.int32)
    for piece in np.split(np.arange(100_000), [0, 1, 1024, 1025, 90_000]):
        array.extend(piece)
    assert np.array_equal(array.values(), np.arange(100_000))


def test_nothing_tries_to_import_pandas(tmp_path):
    (tmp_path / "plain.csv").write_text("path,label\na\\b.jpg,1\n\npath,label\nc.jpg,0.5\n")
    (tmp_path / "lines.csv").write_text('path,label,note\na.jpg, "cat","x\ny"\n')
    (tmp_path / "index.jsonl").write_text('{"path": "a.jpg", "label": true}\n')
    pa.parquet.write_table(pa.table({"path": ["a.jpg"], "label": [1]}), tmp_path / "index.parquet")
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
        """
    )
    assert done.stdout == "read\n" * 5
