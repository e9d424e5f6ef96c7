import gzip
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from asyncloader.index import IndexFileError, blocks, read_index, source
from tests.support.indexes import lines_of, read, table, written

PATHS = ["a.jpg", "b.jpg", "c.jpg"]


def parquet(columns):
    sink = pa.BufferOutputStream()
    pa.parquet.write_table(pa.table(columns), sink, row_group_size=2)
    return sink.getvalue().to_pybytes()


def json_lines(columns):
    rows = zip(*columns.values(), strict=True)
    return "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)


@pytest.mark.parametrize("write", [parquet, json_lines])
@pytest.mark.parametrize(
    ("labels", "values", "classes"),
    [
        ([3, 1, 300], [3, 1, 300], None),
        ([0.1, 2.0, -1e-9], [0.1, 2.0, -1e-9], None),
        ([True, False, True], [1, 0, 1], None),
        (["a\nb", "c", "c"], [0, 1, 1], ["a\nb", "c"]),
        (["dog", "007", "2020-01-01"], [2, 0, 1], ["007", "2020-01-01", "dog"]),
    ],
)
def test_the_same_table_as_from_csv(tmp_path, write, labels, values, classes):
    content = write({"box": [[1], [], [2]], "Label": labels, "path": PATHS})
    assert repr(read(tmp_path, content)) == repr((PATHS, values, classes))


@pytest.mark.parametrize(("write", "unit"), [(parquet, "row"), (json_lines, "line")])
def test_a_null_is_named(tmp_path, write, unit):
    with pytest.raises(IndexFileError, match=f"{unit} 3: the label is empty"):
        read(tmp_path, write({"path": PATHS, "label": [1, 2, None]}))
    with pytest.raises(IndexFileError, match=f"{unit} 2: the path is empty"):
        read(tmp_path, write({"path": ["a.jpg", None], "label": [1, 2]}))
    with pytest.raises(IndexFileError, match="single value"):
        read(tmp_path, write({"path": ["a.jpg"], "label": [[1, 2]]}))


def test_parquet_categories(tmp_path):
    labels = pa.array(["dog", "cat", "dog"]).dictionary_encode()
    content = parquet({"path": pa.array(PATHS, pa.large_string()), "label": labels})
    assert read(tmp_path, content) == (PATHS, [1, 0, 1], ["cat", "dog"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_row_groups_are_read_side_by_side(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(blocks, "usable_cpus", lambda: 4)
    paths, labels = [f"{n}.jpg" for n in range(600)], list(range(600))
    assert read(tmp_path, pack(parquet({"path": paths, "label": labels}))) == (paths, labels, None)


def test_damaged_parquet(tmp_path):
    content = parquet({"path": PATHS, "label": [1, 2, 3]})
    cut, garbled = content[:-20], content[:4] + bytes(20) + content[24:]
    for damaged in (cut, garbled, content.replace(b"path", b"pat\xc0")):
        with pytest.raises(IndexFileError, match="damaged"):
            read(tmp_path, damaged)


def test_integers_past_int64_are_refused(tmp_path):
    def unsigned(label):
        return parquet({"path": ["a.jpg"], "label": pa.array([label], pa.uint64())})

    assert read(tmp_path, unsigned(2**63 - 1))[1:] == ([2**63 - 1], None)
    for content in unsigned(2**64 - 1), json_lines({"path": ["a.jpg"], "label": [10**30]}):
        with pytest.raises(IndexFileError, match=r" 1: .*64 bits.*classes="):
            read(tmp_path, content)
    assert read(tmp_path, unsigned(2**64 - 1), classes=[0, 2**64 - 1])[1] == [1]


def test_json_integers_are_not_rounded_among_floats(tmp_path):
    with pytest.raises(IndexFileError, match=r"line 2: .*lose digits"):
        read(tmp_path, json_lines({"path": PATHS, "label": [0.5, 2**53 + 1, 1]}))
    assert read(tmp_path, json_lines({"path": PATHS, "label": [0.5, 1e30, 1]}))[1] == [0.5, 1e30, 1]


@pytest.mark.parametrize("write", [parquet, json_lines])
def test_neither_lists_nor_row_numbers_become_labels(tmp_path, write):
    with pytest.raises(IndexFileError, match="'3,10' has more than one reading"):
        read(tmp_path, write({"path": PATHS, "label": ["3,10", "3,1", "5"]}))
    with pytest.raises(IndexFileError, match="'sample' seems to number the rows"):
        read(tmp_path, write({"path": PATHS, "sample": [1, 2, 3]}))
    assert read(tmp_path, write({"path": PATHS, "__index_level_0__": [7, 2, 5]}))[1] == [None] * 3


def test_decimal_commas_are_for_csv(tmp_path):
    with pytest.raises(IndexFileError, match="CSV files only"):
        read(tmp_path, json_lines({"path": ["a.jpg"], "label": [1.234]}), decimal=",")


def test_json_types_may_change_late(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1)
    monkeypatch.setattr(source, "HEAD_ROWS", 0)
    content = json_lines({"path": PATHS, "label": [1, 2, 0.5]}).replace("2}\n", "2}\r\n\n")
    index = read_index(written(tmp_path, content))
    assert table(index) == (PATHS, [1.0, 2.0, 0.5], None)
    assert lines_of(index) == [1, 2, 4]


@pytest.mark.parametrize(
    ("line", "problem"),
    [('{"path": "b.jpg"}', "has no 'label'"), ('{"path": ', "not one JSON"), ("3", "not a JSON")],
)
def test_a_faulty_json_line_is_named(tmp_path, line, problem):
    with pytest.raises(IndexFileError, match=f"line 2: .*{problem}"):
        read(tmp_path, '{"path": "a.jpg", "label": 1}\n' + line)
