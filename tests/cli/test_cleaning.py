import csv
import gzip
import io
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from asyncloader import CsvImageDataset, DataLoader, ImageFolder
from asyncloader.cli import check
from tests.support.server import Server


def samples(dataset, rows=None):
    loader = DataLoader(dataset, None, sampler=rows)
    return [(image.tobytes(), label) for image, label in loader]


def test_only_the_bad_rows_go(run, faulty):
    before = Path(faulty).read_bytes()
    outcome = run("check", faulty, "--clean", "data/clean.csv")
    assert outcome.status == 1
    assert "Wrote data/clean.csv: 3 rows" in outcome.out
    assert Path("data/clean.csv").read_bytes() == (
        b'path,label,note\na.png,cat,first\nb.png,dog,"two\nlines"\nphoto.jpg,dog,last\n'
    )
    assert Path(faulty).read_bytes() == before
    assert run("check", "data/clean.csv").status == 0


@pytest.mark.parametrize("img_dir", [None, "data"])
def test_a_copy_in_another_folder_names_the_same_files(run, faulty, img_dir):
    run("check", faulty, "--clean", "clean.csv", *(["--img-dir", img_dir] if img_dir else []))
    expected = samples(CsvImageDataset(faulty), [0, 1, 6])
    assert samples(CsvImageDataset("clean.csv", img_dir)) == expected
    assert samples(CsvImageDataset("clean.csv", "data")) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_the_layout_is_kept(run, write, encoding):
    write("sub/é.png")
    top, good = "Relevé;\r\n\r\nfichier;poids\r\n", "sub\\é.png;-1,5\r\n"
    write("index.csv", f"{top}gone.png;2,25\r\n{good}".encode(encoding))
    options = ["--skip-rows", 2, "--encoding", encoding.removesuffix("-sig")]
    assert run("check", "index.csv", *options, "--clean", "clean.csv").status == 1
    assert Path("clean.csv").read_bytes() == (top + good).encode(encoding)


def test_no_cell_is_a_formula(run, write):
    write("=a.png")
    write("b.png")
    write("index.csv", '=1+1\npath,label,@x\n=a.png,"=CMD(""x"")",-2\nb.png,-ve,"\t+A1"\n')
    run("check", "index.csv", "--skip-rows", 1, "--clean", "clean.csv")
    assert list(csv.reader(Path("clean.csv").read_text().splitlines())) == [
        [" =1+1"],
        ["path", "label", " @x"],
        [" =a.png", ' =CMD("x")', "-2"],
        ["b.png", " -ve", " +A1"],
    ]
    assert samples(CsvImageDataset("clean.csv")) == samples(CsvImageDataset("index.csv"))
    assert CsvImageDataset("clean.csv").classes == ["-ve", '=CMD("x")']


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(["-a.png", "gone.png"]),
            st.text("=+@x", min_size=1, max_size=3),
            st.text('=-@,;" \n\té', max_size=5),
        ),
        max_size=6,
    ),
    delimiter=st.sampled_from(",;\t"),
)
def test_any_table_gives_the_same_samples_less_the_bad(run, write, rows, delimiter):
    if not os.path.exists("-a.png"):
        write("-a.png")
    rows = [("-a.png", "x", ""), *rows]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("path", "label", "note"), *rows])
    write("index.csv", text.getvalue())
    options = ["--allow-duplicates", "--clean", "clean.csv", "--force", "--json"]
    needs = run("check", "index.csv", *options).json["cleaned"]["needs"]
    good = [number for number, row in enumerate(rows) if row[0] != "gone.png"]
    assert samples(CsvImageDataset("clean.csv", **needs)) == samples(
        CsvImageDataset("index.csv"), good
    )
    with open("clean.csv", encoding="utf-8", newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
    assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in cells)


def test_it_says_when_a_class_has_lost_its_last_row(run, write):
    write("a.png")
    write("index.csv", "path,label\ngone.png,ant\na.png,bee\n")
    assert "Open it with classes=" in run("check", "index.csv", "--clean", "clean.csv").out


@pytest.mark.parametrize("names", [("=cat", "dog"), ("10", "9")])
@pytest.mark.parametrize("target", ["clean.csv", "photos/clean.csv", "other/clean.csv"])
def test_an_index_of_class_folders(run, write, names, target):
    for name in names:
        write(f"photos/{name}/a, b.png")
    write(f"photos/{names[1]}/bad.png", b"")
    os.mkdir("other")
    needs = run("check", "photos", "--clean", target, "--json").json["cleaned"]["needs"]
    assert bool(needs) == names[0].isdigit()
    assert samples(CsvImageDataset(target, **needs)) == samples(ImageFolder("photos"), [0, 1])
    assert "\n=" not in Path(target).read_text()


@pytest.mark.parametrize("name", ["a\\b.png", "a\nb.png", " a.png", os.fsdecode(b"\xe9.png")])
def test_a_name_that_an_index_cannot_hold(run, write, name):
    write(name)
    outcome = run("check", ".", "--clean", "clean.csv")
    assert outcome.refused(ascii(name))
    assert outcome.out.endswith("no faults\n")
    assert os.listdir() == [name]


@pytest.mark.parametrize("name", ["index.parquet", "index.jsonl", "index.json", "index.csv.gz"])
def test_other_formats(run, write, name):
    write("data/a.png")
    table = pa.table({"path": ["gone.png", "a.png"], "label": [3, 4]})
    pyarrow.parquet.write_table(table, "data/index.parquet")
    write("data/index.jsonl", '{"path": "gone.png", "label": 3}\n{"path": "a.png", "label": 4}\n')
    write("data/index.json", '[{"path": "gone.png", "label": 3}, {"path": "a.png", "label": 4}]')
    write("data/index.csv.gz", gzip.compress(b"path,label\ngone.png,3\na.png,4\n"))
    assert run("check", f"data/{name}", "--clean", "clean.csv").refused("must end in")
    needs = run("check", f"data/{name}", "--clean", name, "--json").json["cleaned"]["needs"]
    assert samples(CsvImageDataset(name, **needs)) == samples(CsvImageDataset(f"data/{name}"), [1])


def test_a_template_keeps_its_cells(run, write):
    write("data/007.png")
    write("data/index.csv", "id,label\n006,3\n007,4\n")
    options = ["--path-column", "{id}.png", "--clean", "clean.csv", "--json"]
    needs = run("check", "data/index.csv", *options).json["cleaned"]["needs"]
    assert Path("clean.csv").read_text() == "id,label\n007,4\n"
    assert samples(CsvImageDataset("clean.csv", path_column="{id}.png", **needs))[0][1] == 4


def test_several_files_are_checked_but_not_cleaned(run, write):
    write("a.png")
    write("1.csv", "path\na.png\n")
    write("2.csv", "path\ngone.png\n")
    assert "2.csv, line 2 (gone.png)" in run("check", "*.csv").out
    assert run("check", "*.csv", "--clean", "2.csv", "--force").refused("one at a time")


def test_a_remote_index(run, faulty):
    with Server("data") as server:
        run("check", f"{server.url}/index.csv", "--clean", "clean.csv")
        assert samples(CsvImageDataset("clean.csv")) == samples(CsvImageDataset(faulty), [0, 1, 6])
        outcome = run("check", f"{server.url}/index.csv?key=hush", "--clean", "signed.csv")
    assert f"Open it with img_dir='{server.url}" in outcome.out
    assert "hush" not in outcome.out + Path("signed.csv").read_text()


def test_the_input_is_never_replaced(run, faulty):
    before = Path(faulty).read_bytes()
    os.symlink(faulty, "soft.csv")
    os.link(faulty, "hard.csv")
    for target in faulty, "data/../data/index.csv", "soft.csv", "hard.csv":
        assert run("check", faulty, "--clean", target, "--force").refused("part of the input")
    assert run("check", faulty, "--clean", "data/a.png", "--force").refused("must end in")
    assert Path(faulty).read_bytes() == before


def test_a_bad_target_is_refused_before_the_reading(run, write, faulty):
    write("val.csv", "precious")
    for target, words in ("val.csv", "--force"), ("no/clean.csv", "no folder"), ("", "must end"):
        outcome = run("check", faulty, "--clean", target)
        assert outcome.refused(words)
        assert not outcome.out
    assert Path("val.csv").read_text() == "precious"
    assert run("check", faulty, "--clean", "val.csv", "--force").status == 1
    assert len(CsvImageDataset("val.csv")) == 3


def test_an_index_edited_meanwhile_gives_no_wrong_copy(run, write, faulty, monkeypatch):
    def examine_and_edit(*arguments, examine=check._examine_all):
        write(faulty, Path(faulty).read_text().replace("a.png", "new.png,cat,\na.png"))
        return examine(*arguments)

    monkeypatch.setattr(check, "_examine_all", examine_and_edit)
    assert run("check", faulty, "--clean", "clean.csv").refused("was not written")
    assert os.listdir() == ["data"]


def test_nothing_is_written_if_nothing_is_good(run, write):
    write("index.csv", "path\ngone.png\n")
    assert run("check", "index.csv", "--clean", "clean.csv").refused("no sample is good")
    assert os.listdir() == ["index.csv"]
