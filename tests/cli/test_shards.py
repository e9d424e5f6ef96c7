import gzip
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from asyncloader import DataLoader, TarDataset
from tests.support.images import encoded
from tests.support.server import Server
from tests.support.shards import tar_bytes

MASK = encoded(np.eye(20, 30, dtype=np.uint8), "PNG")
BRIEF = ["--seconds", 0.1, "--batch-size", 4, "--size", 8]


def photo(number):
    return encoded(np.full((20, 30, 3), 8 * number, np.uint8))


def shard(numbers, changes=None):
    """`changes` gives other contents by name, or None for a file to leave out."""
    files = {}
    for n in numbers:
        files |= {f"{n}.jpg": photo(n), f"{n}.cls": b"%d" % (n % 2), f"{n}.seg.png": MASK}
    files |= changes or {}
    return tar_bytes((name, content) for name, content in files.items() if content is not None)


@pytest.fixture
def shards(write):
    return {f"s{n}.tar": write(f"data/s{n}.tar", shard(range(4 * n, 4 * n + 4))) for n in range(3)}


@pytest.mark.parametrize(
    "source",
    ["data/s{0..2}.tar", "data/*.tar", "data", "data/", "data/s0.tar data/s1.tar data/s2.tar"],
)
def test_each_way_to_name_shards_gives_their_samples(run, shards, source):
    outcome = run("check", *source.split())
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.endswith(": 12 samples in 3 shards, no faults\n")
    assert "Not checked: the samples' seg.png files" in outcome.out


def test_remote_shards_are_shown_without_their_secrets(run, shards):
    with Server(shards) as server:
        outcome = run("check", server.url + "/s{0..3}.tar?sig=SECRET", "--json")
        assert run("check", server.url + "/s*.tar").refused("cannot be listed", "braces")
    assert "SECRET" not in outcome.out
    assert [(f["kind"], f["path"]) for f in outcome.json["faults"]] == [("missing", "s3.tar")]
    assert outcome.json["counts"]["good"] == 12


def test_one_tar_is_a_shard_or_a_folder_by_what_it_holds(run, write, shards):
    assert run("check", "data/s0.tar", "--json").json["samples"] == 4
    assert run("check", "data/s0.tar/", "--json").json["samples"] == 8
    write("a.tgz", gzip.compress(shards["s0.tar"]))
    assert run("check", "a.tgz", "--json").json["samples"] == 4
    files = [("cat/0.jpg", photo(0)), ("cat/0.json", b"{}"), ("dog/1.jpg", photo(1))]
    write("folders.tar", tar_bytes(files))
    classes = run("check", "folders.tar", "--json").json["classes"]
    assert [entry["name"] for entry in classes] == ["cat", "dog"]
    write("dots.tar", tar_bytes((f"cat.{n}.jpg", photo(n)) for n in range(3)))
    assert run("check", "dots.tar", "--json").json["counts"]["good"] == 3


def test_every_fault_is_found_also_after_a_damaged_shard(run, write):
    changes = {
        "1.jpg": photo(1)[:300],
        "2.jpg": None,
        "3.cls": None,
        "4.cls": b"cow",
        "5.seg.png": None,
        "6.seg.png": encoded(np.zeros((5, 5), np.uint8), "PNG"),
        "7.jpg": photo(0),
    }
    write("s0.tar", shard([20, 21])[:9000])
    write("s1.tar", shard(range(8), changes))
    outcome = run("check", "s*.tar", "--mask-column", "seg.png", "--classes", "a", "b", "--json")
    faults = {fault["path"]: fault for fault in outcome.json["faults"]}
    assert {path: fault["kind"] for path, fault in faults.items()} == {
        "s0.tar": "damaged",
        "s1.tar/1": "damaged",
        "s1.tar/2": "missing",
        "s1.tar/3": "missing",
        "s1.tar/4": "damaged",
        "s1.tar/5": "missing",
        "s1.tar/6": "mismatched",
        "s1.tar/7": "duplicate",
    }
    assert "truncated" in faults["s0.tar"]["reason"]
    assert faults["s1.tar/3"]["reason"] == "it has no label, only jpg, seg.png"
    assert faults["s1.tar/7"]["same_as"]["path"] == "s1.tar/0"
    assert outcome.json["classes"][1] == {"name": "b", "samples": 3, "good": 0}
    assert outcome.status == 1


def test_the_preview_is_the_first_batch_with_its_masks(run, write):
    write("s.tar", shard(range(12), {f"{n}.jpg": b"bad" for n in range(1, 12)}))
    outcome = run("preview", "s.tar", "--batch-size", 5, "--seed", 3, "--mask-column", "seg.png")
    keys = next(iter(DataLoader(TarDataset("s.tar", fields="__key__"), 5, seed=3)))
    shown = [line.partition(":")[0] for line in outcome.out.splitlines()[:-1]]
    assert shown == [f"s.tar/{key}" for key in keys if key != "0"]
    assert outcome.out.endswith("Wrote preview.png: 5 samples from 1 shard\n")

    write("good.tar", shard([0]))
    run("preview", "good.tar", "-o", "plain.png")
    assert run("preview", "good.tar", "-o", "masked.png", "--mask-column", "seg.png").status == 0
    with Image.open("plain.png") as plain, Image.open("masked.png") as masked:
        assert plain.tobytes() != masked.crop((0, 0, *plain.size)).tobytes()


def test_bench_goes_through_them(run, shards):
    outcome = run("bench", "data", *BRIEF)
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.startswith("data: 3 shards, first batch after ")
    assert "samples/s" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("data --clean good.csv", ["--clean", "on_error"]),
        ("data --path-column png", ["no 'png' file", "--path-column", "jpg, cls, seg.png"]),
        ("data/*.tar --box-columns json", ["--box-columns", "is shards"]),
        ("data --label-column a --label-column b", ["only one extension"]),
        ("data/s0.tar index.csv", ["several", "index.csv"]),
        ("data/t{0..9}.tar", ["t0.tar", "No such file"]),
        ("data/t*.tar", ["no file matches"]),
        ("texts/a.tar.gz", ["no image file", "--path-column", "txt"]),
        (".", ["no tar shards lie directly in it"]),
    ],
)
def test_it_says_what_to_give(run, write, shards, arguments, words):
    write("texts/a.tar.gz", gzip.compress(tar_bytes([("0.txt", b"text")])))
    assert run("check", *arguments.split()).refused(*words)
    assert not Path("good.csv").exists()
