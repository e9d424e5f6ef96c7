"""Datasets for tests of workers, which import this module, and signals between processes."""

import asyncio
import os
import random
import signal
import time
from pathlib import Path

import numpy as np

from asyncloader import get_rng, get_worker_info


def wait_until(condition):
    """Poll for something that another process does."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


async def until(condition):
    return await asyncio.to_thread(wait_until, condition)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def plain(batch):
    return [np.asarray(field).tolist() for field in batch]


async def epoch(loader):
    return [plain(batch) async for batch in loader]


def column(batches, number=0):
    return [value for batch in batches for value in batch[number]]


class Numbers:
    """`(index, a number from get_rng())`; the indices in `bad` fail."""

    def __init__(self, length=24, bad=()):
        self.length, self.bad = length, bad

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if index in self.bad:
            raise KeyError(f"no {index}")
        return index, get_rng().random()


class Applied(Numbers):
    def __init__(self, function, length=24):
        super().__init__(length)
        self.function = function

    def __getitem__(self, index):
        return self.function(index)


class Awaited(Applied):
    async def __getitem__(self, index):
        return await self.function(index)


def place(index):
    info = get_worker_info()
    return index, os.getpid(), info.id, info.num_workers


def draws(index):
    return index, get_rng().random(), random.random(), np.random.rand(), np.random.randn()


async def draws_between_waits(index):
    before = draws(index)
    for _ in range(time.monotonic_ns() % 3):  # how often a read suspends is a matter of timing
        await asyncio.sleep(0.001)
    return *before, *draws(index)[1:]


class Stuck(Numbers):
    """Reads from index `first` on never end. Everything that happens leaves a file."""

    def __init__(self, folder, first=0, last=10**6, length=24):
        super().__init__(length)
        self.folder, self.stuck = folder, range(first, last + 1)

    async def __aenter__(self):
        self._mark(f"entered-{os.getpid()}")

    async def __aexit__(self, *_):
        self._mark(f"exited-{os.getpid()}")

    async def __getitem__(self, index):
        if index in self.stuck:
            try:
                self._mark(f"started-{index}")
                while not (self.folder / "go").exists():
                    await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                self._mark(f"cancelled-{index}")
                raise
        return (index,)

    def marks(self, kind):
        return {int(path.name.partition("-")[2]) for path in self.folder.glob(f"{kind}-*")}

    def _mark(self, name):
        (self.folder / name).touch()


class Deadly(Numbers):
    """Kills its process at one index: the first time, or always if there is no `folder`."""

    def __init__(self, index, folder=None):
        super().__init__()
        self.index, self.folder = index, folder

    def __getitem__(self, index):
        if index == self.index and not (self.folder and (self.folder / "died").exists()):
            if self.folder:
                (self.folder / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__getitem__(index)
