import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader import decode_image
from asyncloader.cli.findings import Finding, Findings, Verdict
from tests.support import buckets
from tests.support.images import encoded, picture
from tests.support.loading import run_program
from tests.support.server import Server, status


def places(report):
    return [(fault["kind"], fault["line"], fault["path"]) for fault in report["faults"]]


def test_the_report(run, faulty):
    assert run("check", faulty) == (
        1,
        """\
Missing (1)
  line 5 (gone.png): No such file or directory

Unreadable (1)
  line 8 (folder.png): Is a directory

Damaged (1)
  line 6 (cut.jpg): truncated or damaged JPEG: Premature end of JPEG file

Duplicate (1)
  line 7 (copy.png): same bytes as line 2 (a.png), but labelled dog, not cat

Classes (2)
  good   bad
     2     2  dog
     1     2  cat

Image sizes (2)
  width      30 to 200, median 30
  height     20 to 400, median 20
  commonest  30x20 (2), 200x400 (1)

data/index.csv: 7 samples, 3 good, 1 missing, 1 unreadable, 1 damaged, 1 duplicate
""",
        "",
    )


def test_the_report_as_json(run, faulty):
    outcome = run("check", faulty, "--json")
    report = outcome.json
    assert (outcome.status, report["samples"], report["cleaned"]) == (1, 7, None)
    assert list(report["counts"].values()) == [3, 1, 1, 1, 1]
    assert report["classes"][0] == {"name": "cat", "samples": 3, "good": 1}
    assert report["sizes"]["height"] == {"min": 20, "median": 20, "max": 400}
    assert places(report) == [
        ("missing", 5, "gone.png"),
        ("damaged", 6, "cut.jpg"),
        ("duplicate", 7, "copy.png"),
        ("unreadable", 8, "folder.png"),
    ]
    assert report["faults"][2]["same_as"] == {
        "index": 0,
        "line": 2,
        "path": "a.png",
        "label": "cat",
    }


def test_worker_processes_give_the_same_report(run, write, faulty):
    write("data/long.csv", "path\n" + "a.png\ngone.png\ncut.jpg\nphoto.jpg\nfolder.png\n" * 100)
    done = run_program(
        f"""
        import os, sys
        from asyncloader.cli import check, main
        os.chdir({os.getcwd()!r})
        os.register_at_fork(after_in_parent=lambda: print("fork", file=sys.stderr))
        check._ROWS_WORTH_FORKING, check.usable_cpus = 500, lambda: 2
        main(["check", "data/long.csv", "--json"])
        """
    )
    assert done.stderr == "fork\n" * 2
    assert done.stdout == run("check", "data/long.csv", "--json").out


def test_duplicates_may_be_allowed(run, write):
    write("a.png")
    write("index.csv", "path,label\na.png,7\na.png,-3\n")
    assert run("check", "index.csv").status == 1
    outcome = run("check", "index.csv", "--allow-duplicates", "--json")
    assert (outcome.status, outcome.json["faults"]) == (0, [])
    assert [entry["name"] for entry in outcome.json["classes"]] == [-3, 7]


@given(st.lists(st.sampled_from([None, b"", b"\0a", b"a", b"a\0b", b"\xff"]), min_size=1))
def test_each_duplicate_points_at_the_first_good_copy(contents):
    findings = Findings(len(contents))
    for content in contents:
        good = Finding(Verdict.GOOD, 1, 1, (content or b"").ljust(16, b"\0"))
        findings.extend([Finding(Verdict.MISSING) if content is None else good])
    findings.mark_duplicates()
    rows = findings.rows(Verdict.DUPLICATE)
    assert dict(zip(rows, findings.details[rows], strict=True)) == {
        row: contents.index(content)
        for row, content in enumerate(contents)
        if content is not None and contents.index(content) < row
    }


def test_no_run_of_bad_files_cuts_it_short(run, write):
    write("a.png")
    write("index.csv", "path,label\n" + "".join(f"{n}.png,c{n}\n" for n in range(5000)) + "a.png,z")
    report = run("check", "index.csv", "--json").json
    assert [fault["line"] for fault in report["faults"]] == list(range(2, 5002))
    assert report["counts"]["good"] == 1
    brief = run("check", "index.csv").out
    assert "... and 4,980 more; --all" in brief
    assert brief.count("\n") < 60
    assert run("check", "index.csv", "--all").out.count("No such file") == 5000


def test_no_good_file_at_all(run, write):
    write("index.csv", "path\ngone.png\n")
    assert run("check", "index.csv").out.endswith("1 sample, 0 good, 1 missing\n")
    assert run("check", "index.csv", "--json").json["sizes"] is None


@pytest.mark.parametrize("progressive", [False, True])
def test_it_finds_the_damage_that_a_full_decode_finds(run, write, progressive):
    whole, damaged = encoded(picture(800, 800), progressive=progressive), set()
    for number, at in enumerate(range(100, len(whole), len(whole) // 12)):
        for name, data in [
            (f"cut{number}.jpg", whole[:at] + b"\xff\xd9"),
            (f"hole{number}.jpg", whole[:at] + bytes(40) + whole[at + 40 :]),
        ]:
            try:
                decode_image(write(name, data))
            except ValueError:
                damaged.add(name)
    assert len(damaged) >= 12
    assert {path for _, _, path in places(run("check", ".", "--json").json)} == damaged


def test_a_limit_is_named_by_its_flag(run, write):
    write("a.png")
    for flag in "--max-pixels", "--max-bytes":
        (fault,) = run("check", ".", flag, 10, "--json").json["faults"]
        assert fault["kind"] == "unreadable"
        assert f"than {flag} 10" in fault["reason"]


def test_the_datasets_options(run, write):
    write("images/é.png")
    write("index.txt", "Export\nof 2020\nk|n|f\nthé|1,5|é.png\n".encode("cp1252"))
    options = ["index.txt", "--img-dir", "images", "--encoding", "cp1252", "--skip-rows", 2]
    options += ["--delimiter", "|", "--header", "--path-column", 2, "--json"]
    named = run("check", *options, "--label-column", "K", "--classes", "eau", "thé")
    assert named.status == 0
    assert [(c["name"], c["good"]) for c in named.json["classes"]] == [("eau", 0), ("thé", 1)]
    assert run("check", *options, "--no-labels").json["classes"] is None
    os.remove("images/é.png")
    both = run("check", *options, "--label-column", "k", "--label-column", "n", "--decimal", ",")
    assert both.json["faults"][0]["label"] == ["thé", 1.5]


def test_class_folders(run, write):
    write("photos/dog/deep/b.png", write("photos/cat/a.png"))
    write("photos/dog/notes.txt", "not an image")
    write("photos/loose.png")
    Path("photos/eel").mkdir()
    outcome = run("check", "photos", "--json")
    assert places(outcome.json) == [("duplicate", None, "dog/deep/b.png")]
    assert [entry["samples"] for entry in outcome.json["classes"]] == [1, 1, 0]
    assert "left out 1 image" in outcome.err
    assert "eel has no image" in outcome.err
    assert run("check", "photos", "--no-labels").out.endswith("photos: 1 sample, no faults\n")


def test_a_flat_folder(run, write):
    for name in "a.png", "B.JPG", os.fsdecode(b"caf\xe9.png"), ".thumbnails/a.png":
        write(f"photos/{name}")
    write("photos/docs/notes.txt", "not an image")
    outcome = run("check", "photos", "--json")
    assert (outcome.status, outcome.json["samples"], outcome.json["classes"]) == (0, 3, None)


def test_an_index_on_a_server_with_its_secrets_kept(run, faulty):
    with Server("data") as server:
        server.script("b.png", status(403))
        server.script("photo.jpg", status(503))
        url = f"{server.url}/index.csv?key=hush"
        outcome = run("check", url, "-H", "X-Token: hush", "--json")
    assert [(kind, line) for kind, line, _ in places(outcome.json)] == [
        ("unreadable", 3),
        ("missing", 5),
        ("damaged", 6),
        ("duplicate", 7),
        ("missing", 8),
    ]
    assert outcome.json["faults"][0]["reason"] == "HTTP 403 Forbidden"
    assert {request.headers["x-token"] for request in server.requests} == {"hush"}
    assert "hush" not in outcome.out + outcome.err


def test_a_server_that_fails_every_request(run, write):
    with Server() as server:
        server.fault = lambda request: status(500)
        write("index.csv", "url\n" + "".join(f"{server.url}/{n}.png?s=hush\n" for n in range(300)))
        outcome = run("check", "index.csv", "--retries", 0, "--json")
    assert outcome.json["counts"]["unreadable"] == 300
    assert "hush" not in outcome.out


def test_users_text_stays_text(run, write):
    label = "\x1b[2J\u202e\x9b猫"
    write("index.csv", f"path,label\n\x9b31m.png,{label}\n")
    text = run("check", "index.csv").out
    assert "\\x1b[2J\\u202e\\x9b猫" in text
    assert text.replace("\n", "").isprintable()
    outcome = run("check", "index.csv", "--json")
    assert outcome.out.isascii()
    assert outcome.json["faults"][0]["label"] == label


@pytest.mark.full
def test_a_folder_in_a_bucket(run, write, tmp_path):
    with buckets.seaweedfs(tmp_path) as store:
        store.put({"set/cat/a.png": write("a.png"), "set/dog/b.png": b"broken"})
        options = [f"--storage-option={name}={value}" for name, value in store.options.items()]
        outcome = run("check", f"{store.uri}/set", *options, "--clean", "clean.csv", "--json")
        assert not outcome.err
        assert places(outcome.json) == [("damaged", None, "dog/b.png")]
        assert run("check", "clean.csv", *options).out.endswith("1 sample, no faults\n")
        assert run("check", f"{store.uri}/set/cat/", *options).status == 0


def test_cells_that_are_no_use_as_a_path_or_url(run, write):
    cells = ["http://127.0.0.1:port/a.png", "http://[/a.png", "x" * 5000, "index.csv/a.png"]
    write("index.csv", "\n".join(["path", *cells]))
    report = run("check", "index.csv", "--json").json
    assert [fault["kind"] for fault in report["faults"]] == 3 * ["unreadable"] + ["missing"]


@pytest.mark.parametrize(
    ("labels", "mark"),
    [
        (["clear", "clear road", "haze road", "haze", "clear haze road"], " "),
        (["big cat|dog", "dog", "big cat"], "|"),
        (["golden retriever", "retriever", "hot dog", "dog", "Great Dane"], None),
        ([f"{color} {kind}" for color in ("red", "tan", "blue") for kind in ("car", "van")], None),
    ],
)
def test_classes_that_look_like_tags_are_pointed_out(run, write, labels, mark):
    for number in range(len(labels)):
        write(f"{number}.png")
    write("index.csv", "path,label\n" + "".join(f"{n}.png,{x}\n" for n, x in enumerate(labels)))
    outcome = run("check", "index.csv")
    assert (outcome.status, "Tags(" in outcome.out) == (0, mark is not None)
    assert mark is None or f"separator={mark!r}" in outcome.out
