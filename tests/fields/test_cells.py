"""The fields that are written in the table itself."""

import json

import numpy as np
import pytest

from asyncloader import DataLoader, TableDataset
from asyncloader import fields as F
from asyncloader.index import IndexFileError
from tests.support.loading import plain

CORNERS = ["a", "b", "c", "d"]


@pytest.fixture
def table(tmp_path):
    """Opens text as a CSV with one field. Other tables are taken as they are."""

    def open_with(source, field, **options):
        if isinstance(source, str):
            (tmp_path / "t.csv").write_text(source, "utf-8")
            source = tmp_path / "t.csv"
        return TableDataset(source, {"it": field}, **options)

    return open_with


def values(dataset):
    return [plain(sample["it"]) for sample in DataLoader(dataset, None)]


def batch(dataset):
    return next(iter(DataLoader(dataset, len(dataset))))["it"]


@pytest.mark.parametrize(
    ("cells", "classes", "numbers", "names"),
    [
        ("dog cat dog", None, [1, 0, 1], ["cat", "dog"]),
        ("dog cat dog", ["owl", "dog", "cat"], [1, 2, 1], ["owl", "dog", "cat"]),
        ("Pug pug", ["pug", "Pug"], [1, 0], ["pug", "Pug"]),
        ("a A", None, [1, 0], ["A", "a"]),
        ("e\u0301mu fox", None, [1, 0], ["fox", "\xe9mu"]),
        ("7 -1 300", None, [7, -1, 300], None),
        ("1.0 0.0 2.0", None, [1, 0, 2], None),
        ("007 010 007", None, [0, 1, 0], ["007", "010"]),
    ],
)
def test_labels(table, cells, classes, numbers, names):
    dataset = table("kind\n" + cells.replace(" ", "\n"), F.Label("kind", classes))
    assert (batch(dataset).tolist(), batch(dataset).dtype) == (numbers, np.int64)
    assert (dataset.targets, dataset.classes) == (numbers, names)


@pytest.mark.parametrize(
    ("source", "separator"),
    [
        ("id,tags\n0,haze road\n1,\n2,road  water road\n", " "),
        ('id,tags\n0,"haze, road"\n1,\n2,"road,water,"\n', ","),
        ('id,tags\n0,"haze, road"\n1,\n2,"road,water"\n', ", "),
        ("id,tags\n0,haze|road\n1,\n2,water | road\n", "|"),
        ("id,tags\n0,\"['haze', 'road']\"\n1,[]\n2,\"['road', 'water']\"\n", " "),
        ("id,tags\n0,['haze' 'road']\n1,\n2,['road' 'water']\n", ","),
        ("id,tags\n0,\"('haze', 'road')\"\n1,()\n2,\"[np.str_('road'), np.str_('water')]\"\n", " "),
        ({"tags": [["haze", "road"], [], ["road", "water"]]}, " "),
        ({"tags": [["haze", "road"], None, ["road", "water"]]}, " "),
    ],
)
def test_tags_however_they_are_written(table, source, separator):
    dataset = table(source, F.Tags("tags", separator))
    assert dataset.classes == ["haze", "road", "water"]
    assert batch(dataset).tolist() == [[1, 1, 0], [0, 0, 0], [0, 1, 1]]
    assert batch(dataset).dtype == np.float32


@pytest.mark.parametrize(
    "source",
    [
        "id,tags\n0,10 2\n1,\n2,0\n",
        'id,tags\n0,"[10, 2]"\n1,[]\n2,[0]\n',
        {"tags": [[10, 2], [], [0]]},
    ],
)
def test_tags_that_are_numbers_are_their_own_places(table, source):
    dataset = table(source, F.Tags("tags"))
    assert [np.flatnonzero(marks).tolist() for marks in batch(dataset)] == [[2, 10], [], [0]]
    given = table(source, F.Tags("tags", classes=[2, 0, 10, 5]))
    assert values(given) == [[1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 0, 0]]


def test_a_split_without_any_tag(table):
    assert values(table("id,tags\n0,\n1,\n", F.Tags("tags", classes=["a"]))) == [[0], [0]]


@pytest.mark.parametrize("gap", ["", "NA", "nan", "#N/A", "NULL"])
def test_gaps_as_programs_write_them(table, gap):
    assert values(table(f"id,y\n0,2\n1,{gap}\n", F.Numbers("y", fill=-1))) == [2, -1]
    row = ",".join([gap] * 4)
    assert values(table(f"id,a,b,c,d\n0,1,2,3,4\n1,{row}\n", F.Boxes(CORNERS)))[1] == []


def test_missing_text_is_empty(table):
    assert values(table("id,caption\n0,\n1,\n", F.Column("caption"))) == ["", ""]
    assert batch(table({"caption": [None, None]}, F.Column("caption"))) == ["", ""]
    assert batch(table({"caption": [None, " a"]}, F.Column("caption"))) == ["", " a"]


def test_numbers(table):
    source = "a;b\n1;0,5\n;-2,25\n"
    assert values(table(source, F.Numbers(["b", "a"], fill=-1))) == [[0.5, 1], [-2.25, -1]]
    assert batch(table(source, F.Numbers("b"))).shape == (2,)
    assert batch(table(source, F.Numbers(["b"]))).dtype == np.float32
    assert batch(table(source, F.Numbers("a", "int8", 0))).dtype == np.int8
    assert np.isnan(batch(table(source, F.Numbers("a", fill=np.nan)))[1])


@pytest.mark.parametrize(
    "source",
    [
        {"v": [[1, 2.5], [3, 4]]},
        'id,v\n0,"[1, 2.5]"\n1,"[3, 4]"\n',
        "id;v\n0;[1.  2.5]\n1;[3. 4.]\n",
    ],
)
def test_numbers_from_lists(table, source):
    assert values(table(source, F.Numbers("v"))) == [[1, 2.5], [3, 4]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1 -2", [1, -2]),
        ("0.5 2", [0.5, 2.0]),
        ("007 8", ["007", "8"]),
        ("1.9 1.10", ["1.9", "1.10"]),
        ("1340000000000000009 1", [1340000000000000009, 1]),
        ("13400000000000000000009 1", ["13400000000000000000009", "1"]),
        ("1e3 2e5", ["1e3", "2e5"]),
        ("NA cat", ["NA", "cat"]),
    ],
)
def test_a_column_loses_no_digit(table, cells, expected):
    dataset = table("id\n" + cells.replace(" ", "\n"), F.Column("id"))
    assert repr(values(dataset)) == repr(dataset.column("id").tolist()) == repr(expected)


def test_zeros_at_the_end_are_kept_unless_numbers_are_declared(table):
    source = "id;price\n0;19,90\n1;0,50\n"
    assert values(table(source, F.Column("price"))) == ["19,90", "0,50"]
    assert values(table(source, F.Numbers("price", float))) == [19.9, 0.5]


def test_typed_cells_stay_as_they_are(table):
    for cells in ([" 1", "2"], [[1, 2], []], [{"a": 1}, {"a": 2}], [b"\0", b""], [True, False]):
        assert repr(values(table({"id": cells}, F.Column("id")))) == repr(cells)


@pytest.mark.parametrize(
    ("format", "row"), [("xyxy", "2,4,12,10"), ("xywh", "2,4,10,6"), ("cxcywh", "7,7,10,6")]
)
def test_boxes(table, format, row):
    in_columns = table(f"id,a,b,c,d\n0,{row}\n1,,,,\n", F.Boxes(CORNERS, format))
    in_one = table(f'id,box\n0,"[{row}]"\n1,\n', F.Boxes("box", format))
    for dataset in (in_columns, in_one):
        some, none = (sample["it"] for sample in DataLoader(dataset, None))
        assert (some.tolist(), some.dtype, none.shape) == ([[2, 4, 12, 10]], np.float32, (0, 4))


@pytest.mark.parametrize(
    "source",
    [
        {"box": [[[1, 2, 3, 4], [5, 6, 7, 8.5]], [], None, [[0, 0, 9, 9]]]},
        {"box": [np.array([[1, 2, 3, 4], [5, 6, 7, 8.5]]), np.empty((0, 4)), [], [(0, 0, 9, 9)]]},
        'id,box\n0,"[[1, 2, 3, 4], [5, 6, 7, 8.5]]"\n1,[]\n2,\n3,"[[0,0,9,9]]"\n',
        "id;box\n0;[(1, 2, 3, 4), (5, 6, 7, 8.5)]\n1;()\n2;\n3;((0, 0, 9, 9),)\n",
        'id,box\n0,"[[1.  2.  3.  4. ]\n [5.  6.  7.  8.5]]"\n1,[]\n2,\n3,[[0 0 9 9]]\n',
        "id;box\n0;[array([1., 2., 3., 4.]) array([5. , 6. , 7. , 8.5], dtype=float32)]\n"
        "1;[]\n2;\n3;[array([0, 0, 9, 9])]\n",
        '{"box": [[1, 2, 3, 4], [5, 6, 7, 8.5]]}\n{"box": []}\n{}\n{"box": [[0, 0, 9, 9]]}\n',
    ],
)
@pytest.mark.parametrize("block", [1, 1000])
def test_several_boxes_in_a_cell(table, source, block, monkeypatch):
    monkeypatch.setattr("asyncloader.index.source.BLOCK_BYTES", block)
    dataset = table(source, F.Boxes("box"))
    assert values(dataset) == [[[1, 2, 3, 4], [5, 6, 7, 8.5]], [], [], [[0, 0, 9, 9]]]
    assert [sample["it"].shape for sample in DataLoader(dataset, None)][:2] == [(2, 4), (0, 4)]


@pytest.mark.parametrize(
    ("source", "field", "message"),
    [
        ("id,y\n0,1\n1,\n", F.Label("y"), "line 3: the 'y' cell is empty.*Numbers"),
        ("id,y\n0,1\n1,0.5\n", F.Label("y"), "line 3: .*'0.5' is not a class's number"),
        ("id,y\n0,a\n1,b\n", F.Label("y", ["a"]), "line 3: .*'b' is not in classes"),
        ({"y": [["a"], ["b"]]}, F.Label("y"), "row 0: .*use Tags"),
        ("id,y\n0,1\n", F.Label("z"), "column='z' matches none .* 'id', 'y'"),
        ("id,y\n0,1\n1,\n", F.Numbers(["y"]), "line 3: .* is empty; pass fill="),
        ("id,y\n0,1\n1,c.2\n", F.Numbers(["y"], fill=0), "line 3: .*'c.2' is not a number"),
        ("id,y\n0,1\n1,NA\n", F.Numbers(["y"]), "line 3: .*'NA' is not a number"),
        ("id,y\n0,Pug\n1,pug\n", F.Label("y"), "line 3: .*'pug' is much like 'Pug'"),
        ("id,y\n0,a road\n1,road.\n", F.Tags("y"), "line 3: .*'road.' is much like 'road'"),
        ("id,y\n0,1\n1,0.5\n", F.Numbers(["y"], int), "line 3: .*does not fit dtype=int64"),
        ("id,y\n0,1\n1,300\n", F.Numbers(["y"], "uint8"), "line 3: .*does not fit"),
        ("id,y\n0,1.5\n1,1e+60\n", F.Numbers(["y"]), "line 3: .*does not fit dtype=float32"),
        ({"y": [[1, 2], [3]]}, F.Numbers("y"), "row 1: .*not a list of 2 numbers"),
        ({"y": [[], []]}, F.Numbers("y"), "row 0: .*not a list"),
        ('id,y\n0,a\n1,"a, b"\n', F.Tags("y"), "line 3: .*separator=','"),
        ("id,y\n0,a\n1,a|b\n", F.Tags("y", ";"), r"line 3: .*separator='\|'"),
        ("id,y\n0,a b\n1,a c\n", F.Tags("y", classes=["a", "b"]), "line 3: .*'c' is not in"),
        ("id,y\n0,1\n1,5 1234567\n", F.Tags("y"), "line 3: .*'1234567' is too large"),
        ("id,y\n0,\n", F.Tags("y"), "no row has a tag"),
        ("a,b,c,d\n1,2,3,4\n1,2,,4\n", F.Boxes(CORNERS), "line 3: the 'c' cell is no coordinate"),
        ("a,b,c,d\n1,2,3,4\n9,9,3,4\n", F.Boxes(CORNERS), 'line 3: .*format="xywh"'),
        ("a,b,c,d\n.1,.2,.3,.4\n", F.Boxes(CORNERS), "line 2: .*normalized=True"),
        ("a,b,c,d\n1,2,3,4\n", F.Boxes(CORNERS, normalized=True), "line 2: .*in pixels"),
        ({"box": [[1, 2, 3, 4], [1, 2]]}, F.Boxes("box"), "row 1: .*not a list of 4"),
        ({"box": [[[1, 2, 3, 4]] * 2, [[1, 2]]]}, F.Boxes("box"), "row 1: .*not a list of 4"),
        ({"box": [[[1, 2, 3, 4]], [[]]]}, F.Boxes("box"), "row 1: .*not a list of 4"),
        ({"box": [[[1, 2, 3, 4]], [[None] * 4]]}, F.Boxes("box"), "row 1: .*no coordinate"),
        ({"box": [[[1, 2, 3, 4]] * 2, [[9, 9, 3, 4]]]}, F.Boxes("box"), "row 1: .*ends before"),
        (
            {"box": ["[[1 2 3 4]]", "[[1 2 3 4] ... [5 6 7 8]]"]},
            F.Boxes("box"),
            "row 1: .*of lists",
        ),
        ({"box": ["[[1 2 3 4]]", "[1 2 3 4]"]}, F.Boxes("box"), "row 1: .*not a list of lists"),
    ],
)
def test_a_fault_names_its_line_and_its_field(table, source, field, message):
    with pytest.raises(IndexFileError, match=message) as caught:
        table(source, field)
    assert "in the field 'it'" in str(caught.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: F.Label(["a", "b"]), "name or position, not a list"),
        (lambda: F.Label("a", {"x", "y"}), "not a set"),
        (lambda: F.Tags("a", ""), "separator"),
        (lambda: F.Numbers({"a", "b"}), "no order"),
        (lambda: F.Numbers([]), "empty"),
        (lambda: F.Numbers("a", str), "dtype"),
        (lambda: F.Numbers("a", "uint8", fill=-1), "does not fit"),
        (lambda: F.Boxes(["a", "b"]), "four columns"),
        (lambda: F.Boxes(CORNERS, "yxyx"), "format"),
        (lambda: F.Mask("a", frame="exif"), "frame"),
        (lambda: F.Image("a", "CMYK"), "mode"),
        (lambda: F.File("a", "wav"), "decode"),
        (lambda: F.Video("a", 0), "num_frames"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    ("cell", "names"),
    [
        ("[traffic light, car]", ["car", "traffic light"]),
        (json.dumps(["café", 'a "b"']), ['a "b"', "café"]),
        (str(['"it\'s"', "a\\b", "c, d"]), ['"it\'s"', "a\\b", "c, d"]),
    ],
)
def test_printed_tags_keep_their_spaces_and_letters(table, cell, names):
    assert table({"tags": [cell, "[]"]}, F.Tags("tags")).classes == names


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        ([[0, 1, 0], [1, 1, 0]], "use Numbers"),
        (["[0. 1.]", "[1. 1.]"], "use Numbers"),
        (["2 10", "nan"], "'nan' stands among numbers"),
        (["2 10", "-1"], "'-1' is no place"),
    ],
)
def test_numbers_that_are_no_tags_are_refused(table, cells, problem):
    with pytest.raises(IndexFileError, match=problem):
        table({"tags": cells}, F.Tags("tags"))


def test_booleans_that_were_saved_as_words_are_numbers(table):
    source = "a,b\nTrue,FALSE\nFalse,\n"
    assert values(table(source, F.Numbers(["a", "b"], fill=-1))) == [[1, 0], [0, -1]]


def test_large_hashes_can_be_batched(table):
    hashes = table({"hash": np.array([2**63 + 1, 5], np.uint64)}, F.Column("hash"))
    assert batch(hashes).tolist() == [2**63 + 1, 5]
