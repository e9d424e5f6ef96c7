import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader import DataLoader, TableDataset
from asyncloader import fields as F
from asyncloader.index import IndexFileError, open_table, source
from asyncloader.index.arrays import from_strings
from asyncloader.index.integers import as_integers
from tests.support.indexes import read, written

LOOK_ALIKES = ["007", "00", "-0", "-07", "+7", "-", "--7", "7-", "0x7", "1e3", "1.0", "", "7:", "/"]
integers = st.integers(0, 18).flatmap(lambda digits: st.integers(1 - 10**digits, 10**digits - 1))


@given(st.lists(integers, min_size=1))
def test_integers_are_read_exactly(numbers):
    text = from_strings(["first", *map(str, numbers)])[1:]
    assert as_integers(text).to_pylist() == numbers


@pytest.mark.parametrize("cell", [*LOOK_ALIKES, "\u0667", "9" * 19, "1" * 257])
def test_what_would_print_otherwise_stays_text(cell):
    for cells in [cell], [cell, "-123"], ["123", cell]:
        assert as_integers(from_strings(cells)) is None


@given(
    cells=st.lists(integers.map(str) | st.sampled_from(LOOK_ALIKES), max_size=12),
    row=st.sampled_from(["{0},a,{0}\n", "{0},a,{0}\r\n", '{0},"a", {0}\n', '{0}, "a",{0}\n\n']),
    block=st.integers(1, 100),
)
def test_every_cell_reads_as_it_is_written(tmp_path_factory, cells, row, block):
    cells = ["1", "2", *cells]
    path = written(tmp_path_factory.getbasetemp(), "n,path,m\n" + "".join(map(row.format, cells)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK_BYTES", block)
        patch.setattr(source, "HEAD_ROWS", 2)
        with open_table(path) as table:
            columns = table.read([0, 2]).values()
    assert [column.text().take(np.arange(len(cells))) for column in columns] == [cells, cells]


def test_late_rows_are_held_to_the_same_rules(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1)
    monkeypatch.setattr(source, "HEAD_ROWS", 2)
    start, columns = "id,label\n1,5\n2,6\n", {"path_column": "{id}.jpg", "label_column": 1}
    found = read(tmp_path, f"{start}007,70000\n", **columns)
    assert found == (["1.jpg", "2.jpg", "007.jpg"], [5, 6, 70000], None)
    for row, problem in (",7", "'id' cell is empty"), ("3,", "label is empty"), ("3,7O", "'7O'"):
        with pytest.raises(IndexFileError, match=f"line 4: .*{problem}"):
            read(tmp_path, f"{start}{row}\n", **columns)


def test_a_repeated_header_of_numbers_is_no_row(tmp_path):
    found = read(tmp_path, "0,1\n7,8\n0,1\n9,8\n", path_column="{0}.jpg", header=True)
    assert found == (["7.jpg", "9.jpg"], [8, 8], None)


def test_samples_do_not_show_the_small_type(tmp_path):
    fields = {"n": F.Column("n"), "label": F.Label("n")}
    path = written(tmp_path, "id,n\n1,100\n1,-3\n")
    grouped = pickle.loads(pickle.dumps(TableDataset(path, fields, group_by="id")))
    assert [values.dtype for values in next(iter(DataLoader(grouped, None))).values()] == [
        np.int64
    ] * 2
    column = TableDataset(path, fields).column("n")
    column *= 1000
    assert column.tolist() == [100_000, -3000]
