"""What a benchmark row is, and the meters that rows share.

A module in `rows/` has a list `ROWS`. Each contender runs in a process of its own, so it imports
its libraries inside its function. Inputs are made on first use and kept in the data folder.
"""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

OURS = "asyncloader"
SECONDS = float(os.environ.get("BENCHMARK_SECONDS", 3))
CPUS = os.cpu_count()
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it makes a request


@dataclass(frozen=True)
class Row:
    """One job, done by `contenders[OURS]` and by its peers. Each returns one figure."""

    name: str
    what: str
    contenders: Mapping[str, Callable[[], float]]
    unit: str = "samples/s"
    lower_is_better: bool = False
    prepare: Callable[[], object] | None = None
    """Makes the inputs, in a process of its own, before any contender runs."""


def compile_background_kernels(environment=None):
    """As happens once after installing, in a process that would take CPU from a contender."""
    program = (
        "from asyncloader.media.images import jpeg_part, small_jpegs; "
        "from asyncloader.storage import files; "
        "jpeg_part.cutter.load(); small_jpegs.stacking.load(); "
        "files.many_at_once.load()"
    )
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def data_folder(name):
    """A folder for inputs that lasts for the whole run."""
    folder = Path(os.environ["BENCHMARK_DATA"]) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def photos():
    """The paths of the photos that the user named, or of generated ones."""
    return sorted(data_folder("photos").iterdir())


def url(path, latency=0.0):
    """The URL of a file in the data folder, on a loopback server that delays each reply."""
    relative = Path(path).relative_to(os.environ["BENCHMARK_DATA"]).as_posix()
    return f"{os.environ['BENCHMARK_ORIGIN']}/{latency:.3f}/{relative}"


class Meter:
    """Counts samples for `SECONDS`, after a warm-up of a third of that from the first batch."""

    def __init__(self):
        self.rate = None
        self._first = self._start = None
        self._samples = 0

    def count(self, samples):
        """Count a batch, and say whether the measurement is over."""
        now = time.perf_counter()
        self._first = self._first or now
        if self._start is None:
            self._start = now if now - self._first >= SECONDS / 3 else None
        else:
            self._samples += samples
            if now - self._start >= SECONDS:
                self.rate = self._samples / (now - self._start)
        return self.rate is not None


def last_field_length(batch):
    return len(batch[-1])


def rate(loader, size=last_field_length):
    """Samples per second through `for`, over as many epochs as it takes."""
    meter = Meter()
    while True:
        for batch in loader:
            if meter.count(size(batch)):
                return meter.rate


def async_rate(loader, size=last_field_length):
    """Samples per second through `async for`, over as many epochs as it takes."""

    async def run():
        meter = Meter()
        while True:
            async for batch in loader:
                if meter.count(size(batch)):
                    return meter.rate

    return asyncio.run(run())
