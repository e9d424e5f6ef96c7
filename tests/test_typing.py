"""Users' programs pass mypy and pyright as they are written, and their mistakes do not."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import ROOT, samples

pytestmark = pytest.mark.full  # the checkers come with the lint extra

PROGRAM = """
from collections.abc import AsyncIterator, Iterator

import numpy as np

from asyncloader import (
    Batcher, ConcatDataset, CsvImageDataset, DataLoader, Dataset, DistributedSampler, ImageFolder,
    IterableDataset, Sampler, Subset, TableDataset, TarDataset, TensorDataset, random_split,
    read_bytes,
)
from asyncloader import fields as F
from asyncloader import transforms as T


class Plain(Dataset):
    def __len__(self) -> int:
        return 4

    def __getitem__(self, idx: int) -> tuple[int, int]:
        return idx, idx


class Awaited(Dataset[bytes]):
    def __len__(self) -> int:
        return 4

    async def __getitem__(self, index: int) -> bytes:
        return await read_bytes(f"{index}.jpg")


class Lines(IterableDataset):
    def __iter__(self) -> Iterator[str]:
        yield "a"


class Messages(IterableDataset[str]):
    async def __aiter__(self) -> AsyncIterator[str]:
        yield "a"


class Backwards(Sampler):
    def __iter__(self) -> Iterator[int]:
        return iter([1, 0])


part = Subset(Plain(), [0])
joined = ConcatDataset([part, Awaited(), TensorDataset(np.zeros(3))])
train, val = random_split(joined, [0.9, 0.1])
sampler = DistributedSampler(train)
size = len(Plain().map(str)) + len(Plain() + Plain()) + len(val)
table = TableDataset("a.csv", {"image": F.Image("path"), "label": F.Label("label")})
fold = table.where(table.column("fold") == 0).with_transform(T.ToTensor())
for first, second in DataLoader(Plain(), 2, sampler=Backwards()):
    print(first + second)


async def main() -> None:
    folder = await ImageFolder.open("photos", cache="cache")
    image, label = await folder[0]
    async with DataLoader(Messages().map(len).shuffle(8), batch_size=4) as loader:
        async for step, batch in loader.enumerate():
            print(step + 1, batch.shape, image.shape, label)
    async with Batcher(lambda batch: batch) as batcher:
        print(await batcher.submit(1))
    await ImageFolder.open("photos", cahce="cache")  # wrong
    await read_bytes("a.jpg", timout=1)  # wrong


CsvImageDataset("a.csv", "images", cahce="cache")  # wrong
TarDataset("a.tar", shufle=True)  # wrong
DataLoader(part, batchsize=4)  # wrong
DataLoader(part, on_error="ignore")  # wrong
T.RandomResizedCrop(224, scael=(0.5, 1))  # wrong
"""


def output_of(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    # In the project's folder, the checkers find the package however it was installed.
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


def mypy(folder):
    settings = "--config-file=", "--check-untyped-defs", "--follow-imports=silent"
    cache = f"--cache-dir={ROOT / '.mypy_cache' / 'programs'}"
    report = output_of("mypy", *settings, cache, *folder.iterdir())
    assert "source files" in report
    errors = re.findall(r"(\w+\.py):(\d+): error: (.*)", report)
    return {(name, int(line)): message for name, line, message in errors}


def pyright(folder):
    # With --outputjson, its launcher does not look for a newer release.
    report = output_of("pyright", "--outputjson", "--pythonpath", sys.executable, folder)
    return {
        (Path(error["file"]).name, error["range"]["start"]["line"] + 1): error["message"]
        for error in json.loads(report)["generalDiagnostics"]
    }


@pytest.mark.timeout(600)
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_only_the_wrong_lines_are_errors(checker, tmp_path):
    (tmp_path / "readme.py").write_text(samples(ROOT / "README.md")[0])
    (tmp_path / "program.py").write_text(PROGRAM)
    lines = enumerate(PROGRAM.splitlines(), 1)
    wrong = {("program.py", number) for number, line in lines if line.endswith("# wrong")}
    errors = checker(tmp_path)
    assert errors.keys() == wrong, {place: errors.get(place) for place in errors.keys() ^ wrong}
