from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from asyncloader import CsvImageDataset, DataLoader
from asyncloader.cli import preview
from asyncloader.cli.grid import Lettering, Tile, draw_grid


@pytest.fixture
def drawn(monkeypatch):
    """The tiles that went into the picture."""
    tiles = []
    monkeypatch.setattr(
        preview, "draw_grid", lambda these, *rest: tiles.extend(these) or draw_grid(these, *rest)
    )
    return tiles


def test_it_shows_the_loaders_first_batch_with_its_labels(run, write, drawn):
    for number in range(12):
        write(f"{number}.png")
    write("index.csv", "path,label\n" + "".join(f"{n}.png,kind {n}\n" for n in range(12)))
    outcome = run("preview", "index.csv", "--batch-size", 4, "--size", 100, "--seed", 3)
    assert outcome == (0, "Wrote preview.png: 4 of 12 samples\n", "")
    dataset = CsvImageDataset("index.csv")
    images, labels = next(iter(DataLoader(dataset, 4, shuffle=True, seed=3)))
    assert [tile.label for tile in drawn] == [dataset.classes[label] for label in labels]
    with Image.open("preview.png") as sheet:
        centres = [sheet.getpixel((x, y)) for y in (60, 206) for x in (60, 170)]
        assert sheet.format == "PNG"
    assert centres == [tuple(image[0, 0]) for image in images]


def test_bad_files_get_a_tile_and_a_line(run, faulty, drawn):
    outcome = run("preview", faulty)
    assert outcome.status == 1
    assert "line 5 (gone.png): No such file" in outcome.out
    pictures = {tile.name: tile.picture for tile in drawn}
    assert (pictures["gone.png"], pictures["cut.jpg"]) == ("missing", "damaged")
    assert pictures["photo.jpg"].size == (112, 224)  # whole, and turned upright


def test_extreme_shapes_in_a_flat_folder(run, write, drawn):
    write("photos/dot.png", size=(1, 1))
    write("photos/strip.png", size=(1, 3000))
    assert run("preview", "photos").status == 0
    assert sorted(tile.picture.size for tile in drawn) == [(224, 1), (224, 224)]


def test_captions_are_one_line_that_fits():
    lettering = Lettering(None)
    assert lettering.fitted("a\nb\x1b\u202e", 300) == "a\\nb\\x1b\\u202e"
    assert not lettering.lacked_letters
    assert lettering.fitted("\U00013000", 300) == "\\U00013000"
    assert lettering.lacked_letters
    assert lettering.fitted("x" * 10**6 + "/end.png", 100, keep_end=True).endswith("x/end.png")
    sheet = np.asarray(draw_grid([Tile("missing", "W" * 99, "W\n" * 99)], 100, lettering))
    assert sheet[112:, 10:110].min() < 100
    assert sheet[:, 111:].min() == sheet[-6:].min() == 255


def test_it_replaces_nothing_by_accident(run, write, faulty):
    before = Path("data/a.png").read_bytes()
    assert run("preview", faulty, "-o", "data/a.png", "--force").refused("part of the input")
    assert run("preview", "data", "-o", "data/a.png", "--force").refused("part of the input")
    assert Path("data/a.png").read_bytes() == before
    write("preview.png", "precious")
    assert run("preview", faulty).refused("preview.png exists", "--force")
    run("preview", faulty, "--force")
    assert Path("preview.png").read_bytes().startswith(b"\x89PNG")


def test_a_file_that_is_no_font(run, faulty):
    assert run("preview", faulty, "--font", faulty).refused("--font data/index.csv")
