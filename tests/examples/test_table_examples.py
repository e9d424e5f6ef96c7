import contextlib
import json
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.images import encoded
from tests.support.server import Server, hold

EXAMPLES = Path(__file__).parents[2] / "examples"
COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255)], np.uint8)


@pytest.fixture
def scenes(tmp_path):
    """A red and a blue rectangle on black, with their masks and their boxes."""
    rng, boxes = np.random.default_rng(0), ["filename,xmin,ymin,xmax,ymax,class"]
    for name in "images", "masks":
        (tmp_path / name).mkdir()
    for number in range(16):
        mask = np.zeros((120, 160), np.uint8)
        for label, name, least in (1, "red", 0), (2, "blue", 80):
            left, top = least + rng.integers(25), rng.integers(60)
            mask[top : top + 50, left : left + 50] = label
            boxes.append(f"images/{number}.jpg,{left},{top},{left + 50},{top + 50},{name}")
        Image.fromarray(COLOURS[mask]).save(tmp_path / f"images/{number}.jpg", subsampling=0)
        mask[:3] = 255
        Image.fromarray(mask).convert("P").save(tmp_path / f"masks/{number}.png")
    (tmp_path / "ids.csv").write_text("\n".join(["id", *map(str, range(16))]))
    (tmp_path / "boxes.csv").write_text("\n".join(boxes))
    return tmp_path


def command(script, *arguments):
    return [sys.executable, EXAMPLES / script, *arguments]


def test_segmentation(scenes):
    printed = subprocess.check_output(command("segmentation.py", scenes / "ids.csv"), text=True)
    assert printed.startswith("classes [0, 1, 2], pixel accuracy ")
    assert float(printed.split()[-1]) > 0.98


def test_detection(scenes):
    printed = subprocess.check_output(command("detection.py", scenes / "boxes.csv"), text=True)
    colours = {line.split(":")[0]: line.split("colour")[1] for line in printed.splitlines()}
    assert json.loads(colours["red"]) == pytest.approx([1, 0, 0], abs=0.1)
    assert json.loads(colours["blue"]) == pytest.approx([0, 0, 1], abs=0.1)


def test_embedding_goes_on_after_being_killed(tmp_path):
    bad = [3, 20, *range(32, 48), 55, *range(96, 100)]  # with a whole batch, and all of the last
    good = [number for number in range(100) if number not in bad]
    files = {f"{n}.png": encoded(np.full((8, 8, 3), n, np.uint8), "PNG") for n in good}
    run = command("embed_urls.py", tmp_path / "urls.csv", tmp_path / "out.sqlite")

    def saved(table):
        with contextlib.closing(sqlite3.connect(tmp_path / "out.sqlite")) as database:
            return database.execute(f"SELECT * FROM {table}").fetchall()

    with Server(files | {"20.png": b"not an image"}) as server:
        rows = [f"{number},{server.url}/{number}.png" for number in range(100)]
        (tmp_path / "urls.csv").write_text("\n".join(["id,url", *rows]))
        for stuck, last_saved in ("50.png", 31), ("90.png", 79):
            killed = threading.Event()
            server.fault = lambda request, on=stuck, until=killed: (
                request.name == on and hold(until)
            )
            with subprocess.Popen(run, stdout=subprocess.PIPE, text=True) as child:
                assert f"saved up to id {last_saved}\n" in child.stdout
                child.kill()
            killed.set()
            assert child.returncode != 0
            assert saved("embeddings")[-1][0] == last_saved
        assert subprocess.check_output(run, text=True) == "saved up to id 95\n"
        server.requests.clear()
        assert subprocess.check_output(run, text=True) == ""
        assert not server.requests

    assert [number for number, _ in saved("embeddings")] == good
    shades = [np.frombuffer(vector, np.float32).mean() * 255 for _, vector in saved("embeddings")]
    assert shades == pytest.approx(good, abs=0.01)
    assert [number for number, _ in saved("failures")] == bad
    assert "404" in saved("failures")[0][1]
