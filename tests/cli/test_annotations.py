from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from asyncloader import CsvImageDataset, DataLoader, TableDataset
from asyncloader import fields as F
from asyncloader.cli import preview
from asyncloader.cli.grid import draw_grid
from asyncloader.cli.overlay import FAULTY, colour_of
from tests.support.hub import NAMES, numbered_image, write_hub_file
from tests.support.images import encoded, picture
from tests.support.server import Server

TEMPLATES = "--path-column", "images/{id}.png", "--mask-column", "masks/{id}.png"
BOXES = "--box-columns", "x1", "y1", "x2", "y2"


def faults(outcome):
    return [(f["kind"], f["line"], f.get("reason")) for f in outcome.json["faults"]]


def mask_file(height=20, width=30):
    """1 in the top left quarter."""
    mask = np.zeros((height, width), np.uint8)
    mask[: height // 2, : width // 2] = 1
    return encoded(mask, "PNG")


@pytest.fixture
def drawn(monkeypatch):
    tiles = {}

    def draw(these, *rest):
        tiles.update((tile.name, tile) for tile in these)
        return draw_grid(these, *rest)

    monkeypatch.setattr(preview, "draw_grid", draw)
    return tiles


@pytest.fixture
def masks(write):
    for name in "abcd":
        write(f"set/images/{name}.png")
    write("set/masks/a.png", mask_file())
    write("set/masks/c.png", mask_file(30, 20))
    write("set/masks/d.png", "no mask")
    write("set/index.csv", "id\na\nb\nc\nd\n")
    return "set/index.csv"


@pytest.fixture
def boxes(write):
    write("copy.png", write("a.png"))
    write("b.png")
    write("plain.png")
    write(
        "index.csv",
        "file,x1,y1,x2,y2,class\n"
        "a.png,3,8,15,18,cat\n"
        "b.png,5,5,5,9,cat\n"
        "a.png,18,0,31,20,dog\n"
        "b.png,9,9,4,12,dog\n"
        "b.png,30,0,40,9,dog\n"
        "b.png,20,10,25,22,owl\n"
        "plain.png,,,,,\n"
        "gone.png,1,1,5,5,cat\n"
        "copy.png,1,1,5,5,cat\n",
    )
    return "index.csv"


def test_check_finds_the_masks_that_do_not_fit(run, masks):
    outcome = run("check", masks, *TEMPLATES, "--json", "--clean", "clean.csv")
    missing, other, damaged = faults(outcome)
    assert missing == ("missing", 3, "the mask masks/b.png: No such file or directory")
    assert other == ("mismatched", 4, "the mask masks/c.png: it is 20x30, but the image is 30x20")
    assert damaged[:2] == ("damaged", 5)
    fields = F.Image("images/{id}.png"), F.Mask("masks/{id}.png")
    root = outcome.json["cleaned"]["needs"]["img_dir"]
    ((image, mask),) = DataLoader(TableDataset("clean.csv", fields, root=root), None)
    assert image.shape[:2] == mask.shape


def test_masks_on_a_server_with_its_secrets_kept(run, masks):
    with Server("set") as server:
        mask = f"{server.url}/masks/{{id}}.png?key=hush"
        outcome = run("check", f"{server.url}/index.csv", *TEMPLATES[:3], mask, "--json")
    assert [kind for kind, *_ in faults(outcome)] == ["missing", "mismatched", "damaged"]
    assert "hush" not in outcome.out


def test_check_finds_the_boxes_that_do_not_fit(run, boxes):
    outcome = run("check", boxes, *BOXES, "--json", "--clean", "clean.csv")
    hint = "if it gives a width and a height, pass --box-format xywh"
    assert faults(outcome) == [
        ("mismatched", 3, "the box is empty"),
        ("mismatched", 5, f"the box ends before it starts; {hint}"),
        ("mismatched", 6, "the box lies outside the image, which is 30x20"),
        ("mismatched", 7, "the box reaches past the edge of the image, which is 30x20"),
        ("missing", 9, "No such file or directory"),
        ("duplicate", 10, None),
    ]
    assert outcome.json["faults"][-1]["same_as"]["line"] == 2
    counts = [(c["name"], c["samples"], c["good"]) for c in outcome.json["classes"]]
    assert counts == [("cat", 4, 1), ("dog", 3, 1), ("owl", 1, 0)]
    assert outcome.json["cleaned"]["needs"] == {"classes": ["cat", "dog", "owl"]}
    assert run("check", "clean.csv", *BOXES).out.endswith("2 images in 3 rows, no faults\n")


def test_check_looks_at_each_box_of_a_cell(run, boxes, write):
    write("lists.csv", 'path,box\na.png,"[[1, 1, 5, 5], [40, 1, 50, 5]]"\nb.png,[]\n')
    assert faults(run("check", "lists.csv", "--box-columns", "box", "--json")) == [
        ("mismatched", 2, "the box lies outside the image, which is 30x20")
    ]


def test_an_image_is_read_once_for_all_its_boxes(run, boxes):
    with Server(".") as server:
        run("check", f"{server.url}/{boxes}", *BOXES)
    assert len(server.requests_for("b.png")) == 1


def test_fractions_and_turned_photos_are_asked_about(run, write):
    write("a.jpg", encoded(picture(20, 40), orientation=6))
    write("index.csv", "path,x1,y1,x2,y2\na.jpg,25,0,40,20\n")
    assert "--frame" in faults(run("check", "index.csv", *BOXES, "--json"))[0][2]
    assert run("check", "index.csv", *BOXES, "--frame", "stored").status == 0
    assert "outside" in run("check", "index.csv", *BOXES, "--frame", "upright").out
    write("index.csv", "path,x1,y1,x2,y2\na.jpg,0.5,0.5,1,0.2\n")
    options = "index.csv", *BOXES, "--frame", "upright", "--box-format", "cxcywh"
    assert run("check", *options).refused("--normalized", "--no-normalized")
    assert run("check", *options, "--normalized").status == 0


def test_options_that_do_not_go_together(run, masks, boxes):
    assert run("check", "set", "--mask-column", "m").refused("--mask-column", "folder")
    assert run("check", boxes, "--normalized").refused("--normalized", "--box-columns")
    assert run("check", boxes, *BOXES[:3]).refused("four columns")
    overwriting = "-o", "set/masks/a.png", "--force"
    assert run("preview", masks, *TEMPLATES, *overwriting).refused("part of the input")


def test_preview_tints_the_masks(run, masks, drawn):
    outcome = run("preview", masks, *TEMPLATES, "--size", 120)
    assert outcome.status == 1
    assert "line 3 (images/b.png): the mask masks/b.png: No such file" in outcome.out
    expected = ["", "mask missing", "mask mismatched", "mask damaged"]
    assert [drawn[f"images/{name}.png"].fault for name in "abcd"] == expected
    tinted = np.asarray(drawn["images/a.png"].picture).any(axis=2)  # the image is black
    assert tinted[:40, :60].all()
    assert tinted.sum() == 40 * 60
    with Image.open("preview.png") as sheet:
        assert sheet.getpixel((15, sheet.height - 20)) == colour_of(0)  # in the legend


def test_preview_turns_a_mask_with_its_photo(run, write, drawn):
    write("a.jpg", encoded(np.zeros((20, 30, 3), np.uint8), orientation=6))
    write("a.png", mask_file())
    write("index.csv", "image,mask\na.jpg,a.png\n")
    assert run("preview", "index.csv", "--mask-column", "mask", "--size", 120).status == 0
    assert np.asarray(drawn["a.jpg"].picture).any(axis=2)[:60, 40:].all()


def test_preview_draws_all_of_an_images_boxes(run, boxes, drawn):
    outcome = run("preview", boxes, *BOXES, "--size", 300)
    assert outcome.out.endswith("5 of 5 samples\n")
    good, bad = drawn["a.png"], drawn["b.png"]
    assert (good.label, good.fault, bad.fault) == ("cat, dog", "", "4 bad boxes")
    colours = [good.picture.getpixel((x, 150)) for x in (30, 90, 150, 180)]
    assert colours[0] == colours[2] != colours[3] != colours[1] == (0, 0, 0)
    assert bad.picture.getpixel((200, 150)) == FAULTY


def test_parquet_with_the_images_inside(run, drawn):
    empty = {"bytes": None, "path": None}
    images = [numbered_image(0), b"no image", empty, numbered_image(0), numbered_image(1)]
    more = {"mask": [mask_file(16, 16)] * 4 + [mask_file()]}
    write_hub_file(Path("set.parquet"), images, [0, 1, 2, 3, -1], more=more)
    outcome = run("check", "set.parquet", "--json", "--clean", "clean.parquet")
    assert [fault[:2] for fault in faults(outcome)] == [
        ("damaged", 2),
        ("missing", 3),
        ("duplicate", 4),
    ]
    cleaned = CsvImageDataset("clean.parquet")
    assert (cleaned.targets, cleaned.classes) == ([0, -1], NAMES)
    assert (
        "  row 5: the mask: it is 30x20" in run("check", "set.parquet", "--mask-column", "mask").out
    )
    assert run("preview", "clean.parquet").status == 0
    assert {name: tile.label for name, tile in drawn.items()} == {"row 1": "tabby", "row 2": ""}
    assert run("bench", "clean.parquet", "--seconds", 0.01, "--batch-size", 2).status == 0
