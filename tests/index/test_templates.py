import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncloader.index import IndexFileError, read_index
from asyncloader.storage import Reader, is_remote
from tests.support.indexes import read, written

CSV = "id,Class,start,end,a.b\n007,cat,5,1.5,x?#\n"


@pytest.mark.parametrize(
    ("template", "path"),
    [
        ("{class}/{id}.jpg", "cat/007.jpg"),
        ("{id}_{start:06d}_{end:.2f}.mp4", "007_000005_1.50.mp4"),
        ("{id:d} {id:05} {{id}}", "7 00007 {id}"),
        ("images\\{0}.jpg", "images/007.jpg"),
        ("{a.b}.jpg", "x?#.jpg"),
        ("s3://bucket/{a.b}.jpg", "s3://bucket/x?#.jpg"),
        ("https://host/{a.b}.jpg?key=1", "https://host/x%3F%23.jpg?key=1"),
    ],
)
def test_paths_are_filled_in(tmp_path, template, path):
    index = read_index(written(tmp_path, CSV), path_column=template)
    rows = index.rows([0])
    assert (index.names(rows), index.classes) == ([path], ["cat"])
    assert index.uris(rows) == [path if is_remote(path) else str(tmp_path / path)]
    assert index.local != is_remote(path)


def test_typed_cells_are_filled_in_alike():
    table = {"id": [7], "start": [5.0]}
    index = read_index(table, path_column="{id:03}_{start:02d}_{start}.mp4")
    assert (index.names(index.rows([0])), index.labels) == (["007_05_5.mp4"], None)


def test_a_template_tells_the_header_and_leaves_the_label(tmp_path):
    found = read(tmp_path, "key,breed\nab,pug\ncd,boxer\n", path_column="{key}.jpg")
    assert found == (["ab.jpg", "cd.jpg"], [1, 0], ["boxer", "pug"])


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{name}.jpg", "'name' matches none of the columns, which are 'id', 'Class'"),
        ("{id.__class__}", "matches none"),
        ("{id[0]}", "matches none"),
        ("{}.jpg", "matches none"),
        ("{id!r}", "may have fields like"),
        ("{id:{start}}", "may have fields like"),
        ("{id:0999999999d}", "may have fields like"),
        ("{id.jpg", "not a template"),
        ("{{id}}", "names no column"),
        ("{end:02d}", "line 2: the 'end' cell '1.5' is not a whole number"),
    ],
)
def test_faulty_templates(tmp_path, template, problem):
    with pytest.raises(ValueError, match=problem):
        read(tmp_path, CSV, path_column=template)


def test_an_empty_cell_is_named(tmp_path):
    with pytest.raises(IndexFileError, match="line 3: the 'id' cell is empty"):
        read(tmp_path, "id,label\n1,1\n,2\n", path_column="{id}.jpg")


def remote_index(content, template):
    class Served(Reader):
        async def stream(self, uri, **_):
            yield content.encode()

    return read_index("s3://bucket/index.csv", "/data", reader=Served(), path_column=template)


def test_a_remote_index_may_fill_the_users_own_template():
    for template, uri in ("/images/{a}.jpg", "/images/x/y.jpg"), ("../{a}", "/data/../x/y"):
        index = remote_index("a,label\nx/y,1\n", template)
        assert index.uris(index.rows([0])) == [uri]
    with pytest.raises(IndexFileError, match="line 2: a remote index cannot name a local file"):
        remote_index("a,label\n../y,1\n", "/images/{a}.jpg")


pieces = ["{", "}", "{id}", "{0", "{end", "{start", "id", ":", "!", "0", "9", "99", "9" * 5000]
pieces += [".", "d", "f", ">", "[", "~", "/", "\\", "\0", "\n", "\u0663", "\ud800", "https://h/"]
fields = st.builds(
    "{{{}:{}{}}}".format,
    st.sampled_from(["id", "start", "end", "3"]),
    st.sampled_from(["", "0", "06", "099", "0>99", "0999", "0\u0663"]),
    st.sampled_from(["", "d", ".0f", ".99f"]),
)
odd_cells = [
    "7",
    "-7",
    "+07",
    "7.00",
    "1e99",
    "9" * 99,
    "9" * 5000,
    "nan",
    "\u0663",
    "{id}",
    "\xe9",
]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(pieces) | fields, min_size=1, max_size=6).map("".join),
    st.sampled_from(odd_cells),
)
def test_any_template_is_refused_at_once_or_gives_paths_of_a_bounded_length(template, cell):
    table = {"id": [7], "start": [-0.5], "end": [cell], "label": [0]}
    try:
        index = read_index(table, "s3://bucket", path_column=template, label_column=[])
    except ValueError as error:
        if "path_column" not in str(error) and "cell" not in str(error):
            raise
    else:
        (uri,) = index.uris(index.rows([0]))
        assert len(uri) < 6 * len(template) + template.count("{") * (6 * len(cell) + 400) + 400


parts = st.lists(st.sampled_from([".", "..", "/", "\\", "x"]), min_size=1, max_size=3).map("".join)


@given(parts, parts, st.sampled_from(["{a}{b}", "{a}.{b}", "{a}/{b}.jpg", "./{a}./{b}", "{b:02}"]))
def test_no_cells_of_a_remote_index_lead_out_of_the_folder(first, second, template):
    try:
        index = remote_index(f"a,b,label\n{first},{second},1\n", template)
    except IndexFileError:
        assert {*first, *second} != {"x"}
    else:
        (uri,) = index.uris(index.rows([0]))
        assert f"{os.path.normpath(uri)}/".startswith("/data/")
