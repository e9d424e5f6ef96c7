import csv

from hypothesis import example, given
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


@given(
    rows=st.lists(st.tuples(cells, cells, st.sampled_from(["\n", "\r\n", "\r"])), max_size=4),
    last_end=st.sampled_from(["\n", "\r\n"]),
)
@example(rows=[("a\rb", "c", "\n")], last_end="\r\n")
@example(rows=[("a", "b\rc", "\n")], last_end="\r\n")
def test_any_line_end_ends_a_row(rows, last_end):
    text = "".join(f"{first},{second}{end}" for first, second, end in rows) + f"a,b{last_end}"
    if columns := split_columns(text.encode(), ",", 2, [1, 0]):
        expected = csv.reader(text.splitlines(keepends=True), skipinitialspace=True)
        assert list(zip(*(column.to_pylist() for column in columns), strict=True)) == [
            (row[1].strip(), row[0].strip()) if row else ("", "") for row in expected
        ]
