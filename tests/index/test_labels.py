import pytest

from asyncloader import CsvImageDataset
from asyncloader.index import IndexFileError, read_index, source
from tests.support.indexes import read, written


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1)
    monkeypatch.setattr(source, "HEAD_ROWS", 1)


def labelled(folder, labels, delimiter=",", **options):
    rows = "".join(f'{n}.jpg{delimiter}"{label}"\n' for n, label in enumerate(labels))
    return read(folder, f"path{delimiter}label\n{rows}", **options)[1:]


@pytest.mark.parametrize(
    ("labels", "delimiter", "values"),
    [
        (["5", "-1", "+1", "128"], ",", [5, -1, 1, 128]),
        (["1", "2", "3", str(2**53 + 1)], ",", [1, 2, 3, 2**53 + 1]),
        (["1", "2", "3", "0.1", "1e3"], ",", [1.0, 2.0, 3.0, 0.1, 1000.0]),
        (["1.234"], ",", [1.234]),
        (["\u22121", "2"], ";", [-1, 2]),
        (["\u22121,5", "2"], ";", [-1.5, 2.0]),
        (["1,234"], ";", [1.234]),
        (["0,05", "1,234"], ",", [0.05, 1.234]),
        (["3,1", "3,10", "5"], ";", [3.1, 3.1, 5.0]),
        (["1e-3", "1e3"], ",", [0.001, 1000.0]),
        (["1\u202f000", "2"], ";", [1000.0, 2.0]),
        ([str(2**63 - 1), str(-(2**63))], ",", [2**63 - 1, -(2**63)]),
        (["0.5", "1.234"], ";", [0.5, 1.234]),
        (["1.234,5", "1 000"], ";", [1234.5, 1000.0]),
        (["1,234.5"], ",", [1234.5]),
    ],
)
def test_numbers(tmp_path, labels, delimiter, values):
    assert repr(labelled(tmp_path, labels, delimiter)) == repr((values, None))


@pytest.mark.parametrize(
    "labels",
    [
        ["dog", "cat", "dog"],
        ["007", "7", "NA"],
        ["NA", "US"],
        ["1", "2", "3", "x"],
        ["1_000", "2_000"],
    ],
)
def test_text_becomes_sorted_classes(tmp_path, labels):
    values, classes = labelled(tmp_path, labels)
    assert classes == sorted(set(labels))
    assert [classes[value] for value in values] == labels


@pytest.mark.parametrize(
    "labels", [["1", "2", "NA"], ["0.5", "1.5", "high"], ["1", "2", "1O"], ["0.5", "1", "0,7"]]
)
def test_a_stray_cell_does_not_turn_numbers_into_classes(tmp_path, labels):
    with pytest.raises(IndexFileError, match=f"line 4: the label '{labels[2]}'.*classes="):
        labelled(tmp_path, labels)
    assert labelled(tmp_path, labels, classes=labels) == ([0, 1, 2], labels)


@pytest.mark.parametrize(("label", "delimiter"), [("1,234", ","), ("1.234", ";")])
def test_an_ambiguous_mark_is_not_guessed(tmp_path, label, delimiter):
    with pytest.raises(IndexFileError, match=r"line 3: .*decimal="):
        labelled(tmp_path, ["1", label], delimiter)
    assert labelled(tmp_path, [label], delimiter, decimal=label[1])[0] == [1.234]
    assert labelled(tmp_path, [label], delimiter, decimal=",."[label[1] == ","])[0] == [1234]


@pytest.mark.parametrize(
    ("label", "delimiter", "decimal", "value"),
    [
        ("3,10", ",", ",", 3.1),
        ("3,10", "\t", ",", 3.1),
        ("147 616", ",", ".", 147616),
        ("147 616", ";", ",", 147616),
        ("51,616,734", ",", ".", 51616734),
        ("1.234.567", ";", ",", 1234567),
        ("12e3", ",", ".", 12000),
    ],
)
def test_a_list_or_an_id_is_not_taken_for_a_number(tmp_path, label, delimiter, decimal, value):
    with pytest.raises(IndexFileError, match=rf"line 3: the label '{label}' .*decimal=.*classes="):
        labelled(tmp_path, ["5", label], delimiter)
    assert labelled(tmp_path, ["5", label], delimiter, decimal=decimal) == ([5, value], None)
    assert labelled(tmp_path, ["5", label], delimiter, classes=[label, "5"])[0] == [1, 0]


@pytest.mark.parametrize(
    ("labels", "problem"),
    [
        (["1", str(2**63)], "64 bits"),
        (["1", "-" + "9" * 30], "64 bits"),
        (["0.5", str(2**53 + 1)], "lose digits"),
        (["1.0", f"{2**53 + 1}.0"], "lose digits"),
        (["0.5", "1e999"], "lose digits"),
    ],
)
def test_no_integer_loses_a_digit_or_becomes_a_class(tmp_path, labels, problem):
    with pytest.raises(IndexFileError, match=f"line 3: .*{problem}.*classes="):
        labelled(tmp_path, labels)
    assert labelled(tmp_path, labels, classes=labels) == ([0, 1], labels)


def test_long_integers_among_several_label_columns(tmp_path):
    content = f"path,id,size,score\na.jpg,1,2,0.5\nb.jpg,{2**53 + 1},3,1\n"
    assert read(tmp_path, content, label_column=["id", "size"])[1] == [[1, 2], [2**53 + 1, 3]]
    with pytest.raises(IndexFileError, match=r"line 3: .*lose digits"):
        read(tmp_path, content, label_column=["id", "score"])


def test_a_name_in_two_unicode_forms_is_one_class(tmp_path):
    one, two = "\u00e9t\u00e9", "e\u0301te\u0301"
    assert labelled(tmp_path, [two, "hiver", one]) == ([1, 0, 1], ["hiver", one])
    assert labelled(tmp_path, [two, "hiver"]) == ([0, 1], [two, "hiver"])
    assert labelled(tmp_path, [one, two], classes=["hiver", two])[0] == [1, 1]


def test_given_classes(tmp_path):
    assert labelled(tmp_path, ["a", "c"], classes=["c", "b", "a"]) == ([2, 0], ["c", "b", "a"])
    assert labelled(tmp_path, ["7"], classes=[3, 7]) == ([1], [3, 7])
    with pytest.raises(IndexFileError, match=r"line 3: the label 'z' is not in classes=\['a'\]"):
        labelled(tmp_path, ["a", "z"], classes=["a"])
    with pytest.raises(ValueError, match="more than once"):
        labelled(tmp_path, ["a"], classes=["a", "a"])


def test_several_columns_share_their_classes(tmp_path):
    columns = ["kind", "age"]
    train = read(tmp_path, "path,kind,age\na.jpg,dog,3\nb.jpg,cat,4\n", label_column=columns)
    assert train[1:] == ([[1, 3], [0, 4]], {"kind": ["cat", "dog"]})
    path = written(tmp_path, "path,kind,age\nc.jpg,dog,5\n")
    index = read_index(path, label_column=columns, classes=train[2])
    (label,) = index.targets(index.rows([0]))
    assert (label.tolist(), label.dtype) == ([1, 5], "int64")


def test_printed_lists_of_tags_are_not_taken_for_classes():
    def classes(*labels, **options):
        table = {"path": ["a.jpg"] * len(labels), "label": labels}
        return CsvImageDataset(table, **options).classes

    with pytest.raises(IndexFileError, match=r"is a list.*classes=.*fields.Tags\('label'\)"):
        classes("[]", "['clear', 'road']", "['haze']")
    assert classes("['haze']", classes=["['haze']"]) == ["['haze']"]
    assert classes("[UNK]", "[a b]") == ["[UNK]", "[a b]"]
