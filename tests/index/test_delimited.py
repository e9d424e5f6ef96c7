import bz2
import csv
import gzip
import io
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader.index import IndexFileError, read_index, source
from tests.support.indexes import lines_of, read, table, written

CLEAN = "path,label\na/1.jpg,cat\nb/é.jpg,dog\n"
EXPECTED = ["a/1.jpg", "b/é.jpg"], [0, 1], ["cat", "dog"]
FORMS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " ,  ").replace("\n", "\xa0\n "),
    "spaces before quotes": 'path, label\n "a/1.jpg" , "cat"\nb/é.jpg, "dog"\n',
    "empty rows": "\n,\n" + CLEAN.replace("cat\n", "cat\n\n,\n  \n,,,\n"),
    "empty columns": ",path,,label,\n,a/1.jpg,,cat,\n,b/é.jpg,,dog,\n",
    "trailing delimiters": "path,label\na/1.jpg,cat,\nb/é.jpg,dog,,\n",
    "title": "Images\nExported today, by hand\n\n" + CLEAN,
    "title in cells": "Images,\n,\n" + CLEAN,
    "title that names a file": "Made from all.jpg\nhttps://example.org/data,\n" + CLEAN,
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "backslashes": CLEAN.replace("/", "\\"),
    "no header": CLEAN.partition("\n")[2],
    "no header, bom": "\ufeff" + CLEAN.partition("\n")[2],
    "unknown header": CLEAN.replace("path,label", "Bild,Tier"),
    "pandas without names": ",0,1\n0,a/1.jpg,cat\n1,b/é.jpg,dog\n",
    "row numbers": ",path,animal\n0,a/1.jpg,cat\n1,b/é.jpg,dog\n",
    "other order": "Class Name,notes,File_Name\ncat,,a/1.jpg\ndog,x,b/é.jpg\n",
    "repeated header": CLEAN.replace("cat\n", "cat\npath,label\n"),
    "joined files": ("\ufeff" + CLEAN).replace("cat\n", "cat\n\ufeffpath,label\n"),
    "caption on two lines": 'path,label,text\na/1.jpg,cat,"one\n""two"""\nb/é.jpg,dog,5" nail\n',
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.fixture(params=[1 << 20, 7], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", request.param)
    monkeypatch.setattr(source, "HEAD_ROWS", 200 if request.param > 7 else 4)


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    with pytest.raises(IndexFileError, match="encoding="):
        read(tmp_path, CLEAN.encode(encoding))
    assert read(tmp_path, CLEAN.encode(encoding), encoding=encoding) == EXPECTED


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("x.jpg,,c", "the label is empty"),
        (",1,c", "the path is empty"),
        (",,c", "the path is empty"),
        ("x.jpg,1", "the row has 2 cell"),
        ("x,y.jpg,1,c", "the row has 4 cell"),
        ('"x.jpg,1,c', "a quote is not closed"),
        ('x.jpg,1,"c', "a quote is not closed"),
        ('x.jpg,1,"c\ny.jpg,2,"d"', "a quote is not closed"),
        ('"x.jpg,1,c\ny.jpg",2,d', "the path .* line break"),
        ('x.jpg,1,"' + "c" * 200_000 + '\n"', "a quote is not closed, or a cell has more"),
    ],
    ids=lambda value: value[:24],
)
@pytest.mark.parametrize("after", ["", "\nz.jpg,3,c\n"])
def test_a_faulty_row_is_named(tmp_path, blocks, row, problem, after):
    start = 'path,label,note\n\na.jpg,1,"two\nlines"\n' + "b.jpg,2,c\n" * 6
    with pytest.raises(IndexFileError, match=f"index.csv, line 11: {problem}"):
        read(tmp_path, start + row + after)


@pytest.mark.parametrize("title", ["My data\n", "My data,\n", "By,me\nOn,Monday\n", "sep=,\n"])
def test_a_title_over_no_usual_header_asks_for_skip_rows(tmp_path, title):
    content = title + "a.jpg,1\nb.jpg,2\n"
    with pytest.raises(IndexFileError, match="skip_rows="):
        read(tmp_path, content)
    index = read_index(written(tmp_path, content), skip_rows=title.count("\n"))
    assert table(index) == (["a.jpg", "b.jpg"], [1, 2], None)
    assert index.line(0) == title.count("\n") + 1


def test_a_first_row_that_may_be_a_header_is_not_guessed(tmp_path):
    content = "walk,slow\nrun,fast\n"
    with pytest.raises(IndexFileError, match="header=True or header=False"):
        read(tmp_path, content)
    assert read(tmp_path, content, header=False)[0] == ["walk", "run"]
    assert read(tmp_path, content, header=True)[0] == ["run"]
    assert read(tmp_path, content + "crawl,slow\n")[0] == ["walk", "run", "crawl"]
    assert read(tmp_path, "a,y\nb,n\nc,y\n")[0] == ["a", "b", "c"]
    assert read(tmp_path, "007,1\nNA,2\n")[0] == ["007", "NA"]


def test_a_pipe_is_refused():
    reading, writing = os.pipe()
    with open(reading), open(writing, "w"), pytest.raises(IndexFileError, match="a pipe"):
        read_index(f"/dev/fd/{reading}")


def test_another_delimiter(tmp_path):
    assert read(tmp_path, "a.jpg 1\nb.jpg 2\n", delimiter=" ") == (["a.jpg", "b.jpg"], [1, 2], None)
    for content in "a.jpg 1\nb.jpg 2\n", "http://h/a.jpg|1\n", "path label\nhttp://h/a.jpg 1\n":
        with pytest.raises(IndexFileError, match=r"pass delimiter='[ |]'"):
            read(tmp_path, content)
    assert read(tmp_path, "a.jpg copy.jpg\n")[0] == ["a.jpg copy.jpg"]


@pytest.mark.parametrize(
    "content",
    [
        "3 x.jpg\n4 y.jpg\n",
        "cat a.jpg\ndog b.jpg\n",
        "1 x.jpg cat\n",
        "cat|x.jpg\n",
        "cat http://h/x.jpg\n",
        "label path\ncat x.jpg\n",
        "v1 5 98\nv2 7 85\n",
        "x.jpg 3,10\ny.jpg 4,1\n",
        "a.jpg a.png\n",
    ],
)
def test_other_delimiters_are_noticed_in_any_column_order(tmp_path, content):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "b.jpg").touch()
    with pytest.raises(IndexFileError, match=r"pass delimiter='[ |]'"):
        read(tmp_path, content)


def test_names_may_hold_spaces(tmp_path):
    assert read(tmp_path, "my cat.jpg\nmy dog.jpg\n")[0] == ["my cat.jpg", "my dog.jpg"]
    assert read(tmp_path, "path\n1 a.jpg\n")[0] == ["1 a.jpg"]
    assert read(tmp_path, "1 a.jpg\n", delimiter=",")[0] == ["1 a.jpg"]
    (tmp_path / "1 a.jpg").touch()
    assert read(tmp_path, "1 a.jpg\n")[0] == ["1 a.jpg"]


def test_labels_may_count_up(tmp_path):
    rows = "a.jpg,0\nb.jpg,1\nc.jpg,2\n"
    assert read(tmp_path, rows)[1] == read(tmp_path, "path,label\n" + rows)[1] == [0, 1, 2]
    assert read(tmp_path, "path,n\n" + rows, label_column="n")[1] == [0, 1, 2]
    assert read(tmp_path, "path,n\n" + rows * 2)[1] == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "no rows"),
        ("path,label\n", "no rows"),
        (b"PK\x03\x04", "workbook"),
        (bz2.compress(CLEAN.encode()), "bzip2"),
        ("<!DOCTYPE html>\n<p>Log in, please</p>\n", "web page"),
        ("Source,https://example.org\n" + CLEAN, "line 2: .*skip_rows=1"),
        ("Labels,\nBild,Tier\na.jpg,cat\n", "skip_rows=1"),
        ("a.jpg,5%\nb.jpg,10 %\n", "line 1: .*with a unit"),
        ("a.jpg,5\nb.jpg,$10.50\n", "line 2: .*with a unit"),
        ('{"a.jpg": 1, "b.jpg": 2}', "keys are files"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged"),
        ("a.jpg,1\nb.jpg,2\nTotal,3\n", "line 3: the row 'Total'"),
    ],
)
def test_other_faults(tmp_path, content, problem):
    with pytest.raises(IndexFileError, match=problem):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "options", "labels"),
    [
        ("A,B\na.jpg,1\n", {}, [1]),
        ("path,num_frames,action\na.jpg,30,4\n", {}, [4]),
        ("path,image_id\na.jpg,30\n", {}, [None]),
        ("a.jpg,30,4\n", {"frame_count_column": 1}, [4]),
        ("path,length\na.jpg,30\n", {"frame_count_column": "length"}, [None]),
        ("A,B,C\na.jpg,1,2\n", {"path_column": "a", "label_column": "c"}, [2]),
        ("1,a.jpg,2\n", {"path_column": 1, "label_column": -1}, [2]),
        ("1,a.jpg\n", {}, [1]),
        ("A,B,C\na.jpg,1,2\n", {"label_column": ["C", 1]}, [[2, 1]]),
        ("A,B,C\na.jpg,1,2\n", {"label_column": np.array(["C", "B"])}, [[2, 1]]),
        ("path,label\na.jpg,\n", {"label_column": []}, [None]),
        ("id,path\n1,a.jpg\n", {}, [None]),
        ("a.jpg\n", {}, [None]),
    ],
)
def test_choosing_columns(tmp_path, content, options, labels):
    assert read(tmp_path, content, **options) == (["a.jpg"], labels, None)


@pytest.mark.parametrize(
    ("content", "options", "problem"),
    [
        ("path,width,height\na.jpg,1,2\n", {}, "'width', 'height' holds the labels"),
        ("image_id,rust,scab\na.jpg,0,1\n", {}, "'rust', 'scab' holds the labels"),
        ("A,B,C\na.jpg,1,2\n", {}, "'B', 'C' holds the labels"),
        ("a.jpg,1,2\n", {}, "1, 2 holds the labels"),
        ("path,x,y\na.jpg,1,2\n", {}, "'x', 'y' holds the labels"),
        ("0,a.jpg\n1,b.jpg\n", {}, "column 0 seems to number the rows"),
        ("n,path\n4,a.jpg\n9,b.jpg\n", {}, "'n' seems to number the rows"),
        ("path,n\na.jpg,1\nb.jpg,2\nc.jpg,3\n", {}, "'n' seems to number the rows"),
        ("image,mask\na.jpg,a.png\n", {}, "'mask' holds files"),
        ("path,label,class\na.jpg,1,2\n", {}, "pass label_column="),
        ("file,url,label\na.jpg,b.jpg,2\n", {}, "pass path_column="),
        (CLEAN, {"label_column": "kind"}, "'kind' matches none .* 'path', 'label'"),
        (CLEAN, {"path_column": 2}, "2 matches none"),
        (CLEAN, {"path_column": 0, "label_column": 0}, "both"),
    ],
)
def test_columns_are_not_guessed(tmp_path, content, options, problem):
    with pytest.raises(IndexFileError, match=problem):
        read(tmp_path, content, **options)


def test_a_cell_may_reach_through_blocks_that_look_like_rows(tmp_path, blocks):
    rows = 'a.jpg,1,"\n' + "x.jpg,9,c\n" * 20 + '"\nb.jpg,2,c\n'
    index = read_index(written(tmp_path, "path,label,note\n" + "c.jpg,0,c\n" * 5 + rows * 2))
    assert table(index)[:2] == (["c.jpg"] * 5 + ["a.jpg", "b.jpg"] * 2, [0] * 5 + [1, 2] * 2)
    assert lines_of(index)[5:] == [7, 29, 30, 52]


def test_a_short_row_does_not_make_up_for_a_long_one(tmp_path):
    with pytest.raises(IndexFileError, match="line 3: the row has 1 cell"):
        read(tmp_path, "path,label\na.jpg,1\nb.jpg\n2,c.jpg,3\n")


cells = st.text('ab é,;\t"', max_size=6)


@given(
    rows=st.lists(
        st.tuples(cells, st.integers(-(10**15), 10**15), cells, st.booleans()), min_size=1
    ),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block=st.integers(1, 200),
)
def test_what_csv_writes_is_read_back(tmp_path_factory, rows, delimiter, quoting, block):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerow(["path", "label", "note"])
    names, lines = [], []
    for name, label, note, two_lines in rows:
        names.append(f"x{name.expandtabs()}.jpg")
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow([names[-1], label, f"n{note}" + "\nmore" * two_lines])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK_BYTES", block)
        patch.setattr(source, "HEAD_ROWS", 3)
        index = read_index(written(tmp_path_factory.getbasetemp(), text.getvalue()))
    assert table(index) == (names, [row[1] for row in rows], None)
    assert lines_of(index) == lines
