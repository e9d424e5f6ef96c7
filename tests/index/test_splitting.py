import csv

from hypothesis import given
from hypothesis import strategies as st

from asyncloader.index.splitting import split_columns

cells = st.sampled_from(["", "a", "é b", " a", "a,", '"a,b"', '"a""b"', ' "a"', 'a"', '"a', "a\n"])


@given(rows=st.lists(st.lists(cells, min_size=1, max_size=3), min_size=1, max_size=4))
def test_what_is_split_is_split_as_by_the_csv_module(rows):
    text, width = "".join(",".join(row) + "\n" for row in rows), len(rows[0])
    columns = split_columns(text.encode(), ",", width, range(width))
    if columns is None:
        assert '"' in text or {line.count(",") + 1 for line in text.splitlines()} != {width}
    else:
        found = zip(*(column.to_pylist() for column in columns), strict=True)
        expected = csv.reader(text.splitlines(keepends=True), skipinitialspace=True)
        assert [[cell.strip() for cell in row] for row in found] == [
            [cell.strip() for cell in row] or [""] * width for row in expected
        ]
