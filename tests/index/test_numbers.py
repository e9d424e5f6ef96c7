import numpy as np
import pyarrow as pa
import pytest

from asyncloader.index import IndexFileError, open_table
from asyncloader.index.numbers import to_array, to_numbers
from tests.support.indexes import written

LONG = 2**53 + 1


@pytest.fixture(params=[1, 3], ids=["distinct", "repeating"])
def column(request, tmp_path):
    """Converts the cells of a CSV column, and gives one round of the results."""

    def convert(function, cells, **options):
        rows = "".join(f'a.jpg,"{cell}"\n' for cell in cells) * request.param
        with open_table(written(tmp_path, f"path,n\n{rows}")) as table:
            return repr(function(table.read([1])[1], **options)[: len(cells)].tolist())

    return convert


def typed(values):
    with open_table({"n": values}) as table:
        return table.read([0])[0]


@pytest.mark.parametrize(
    ("cells", "fill", "values"),
    [
        (["1", "-1"], None, [1, -1]),
        (["1.0", "", "-1.0"], 0, [1.0, 0.0, -1.0]),
        ([LONG, ""], -1, [LONG, -1]),
        (["1", ""], 0.5, [1.0, 0.5]),
        (["", ""], np.nan, [np.nan, np.nan]),
    ],
)
def test_empty_cells_take_the_fill(column, cells, fill, values):
    assert column(to_numbers, cells, fill=fill) == repr(values)


@pytest.mark.parametrize(
    ("cell", "fill", "problem"),
    [
        ("", None, "is empty"),
        ("cat", 0, "'cat' is not a number"),
        ("3,10", 0, "'3,10' has more than one reading"),
        (LONG, 0.5, f"'{LONG}' would lose digits"),
    ],
)
def test_what_is_no_number_is_named(column, cell, fill, problem):
    with pytest.raises(IndexFileError, match=f"line 3: the 'n' cell {problem}"):
        column(to_numbers, ["1", cell, ""], fill=fill)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", LONG], [1, LONG]),
        (["0.1", "1.5", "0.30000000000000004"], [0.1, 1.5, 0.1 + 0.2]),
        (["10.0", "0.0", "0.05", "1.5e-10", "1,000"], [10.0, 0.0, 0.05, 1.5e-10, 1000.0]),
        (["1.1", "1.10"], None),
        (["19.90", "0.50"], None),
        (["1.5", "2.50e-3"], None),
        (["1", ""], [1.0, np.nan]),
        ([LONG, ""], [LONG, None]),
        (["007", "8"], None),
        (["9" * 30, "8"], None),
        ([str(LONG), "0.5"], None),
        (["1234.5678901234567891"], None),
        (["3,10", "5"], None),
        (["12e3", "5"], None),
        (["cat", ""], None),
    ],
)
def test_a_csv_column_is_numbers_only_if_nothing_is_lost(column, cells, values):
    assert column(to_array, cells) == repr(values or cells)


def test_typed_columns():
    assert to_numbers(typed([0.5, np.nan, None]), fill=2).tolist() == [0.5, 2, 2]
    assert to_numbers(typed([True, None]), fill=0).tolist() == [1, 0]
    assert to_array(typed(["1", " 2"])).tolist() == ["1", " 2"]
    assert to_array(typed([[1], [2]])).shape == (2,)
    for values in np.array([2**64 - 1], np.uint64), np.float32([0.1]), np.array([True]):
        assert repr(to_array(typed(values))) == repr(values)
    assert to_array(typed(pa.array([2**64 - 1, None], pa.uint64()))).tolist() == [2**64 - 1, None]
