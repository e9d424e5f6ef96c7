import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from asyncloader.cli import main
from tests.support.images import encoded, picture


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refused(self, *words):
        """Whether the command failed with one line that holds all of `words`."""
        assert (self.status, self.err.count("\n")) == (2, 1), self
        assert self.err.startswith("asyncloader: ")
        return all(word in self.err for word in words)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def write():
    """Write a file of text or bytes; by default, an image unlike any other so far."""
    shades = iter(range(0, 256, 8))

    def write(name, content=None, size=(20, 30)):
        if content is None:
            content = encoded(np.full((*size, 3), next(shades), np.uint8), "PNG")
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return content

    return write


@pytest.fixture
def faulty(write):
    """An index with each kind of fault, whose good rows are on lines 2, 3 and 9."""
    write("data/copy.png", write("data/a.png"))
    write("data/b.png")
    photo = write("data/photo.jpg", encoded(picture(200, 400), orientation=6))
    write("data/cut.jpg", photo[: len(photo) // 2])
    Path("data/folder.png").mkdir()
    write(
        "data/index.csv",
        "path,label,note\n"
        "a.png,cat,first\n"
        'b.png,dog,"two\nlines"\n'
        "gone.png,cat,\n"
        "cut.jpg,dog,\n"
        "copy.png,dog,\n"
        "folder.png,cat,\n"
        "photo.jpg,dog,last\n",
    )
    return "data/index.csv"
