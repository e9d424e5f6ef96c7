"""Small datasets and helpers for the loader's tests."""

import asyncio
import gc
import subprocess
import sys
import textwrap
import threading

import numpy as np

from asyncloader import Dataset, get_rng
from asyncloader.collate.nesting import map_leaves


def plain(batch):
    """A batch as nested lists, which compare with ==."""
    return map_leaves(lambda leaf: leaf.tolist() if hasattr(leaf, "tolist") else leaf, batch)


async def collect(loader):
    return [plain(batch) async for batch in loader]


def flat(batches):
    return [sample for batch in batches for sample in batch]


async def until(condition):
    """Wait for what other tasks or threads are about to do. The test's time limit bounds it."""
    while not condition():
        await asyncio.sleep(0.001)


async def until_freed(still_there):
    """Wait until `still_there()` is false: a thread may have yet to leave a frame."""
    while still_there():
        gc.collect()
        await asyncio.sleep(0.001)


def loader_tasks():
    return [task for task in asyncio.all_tasks() if task.get_name().startswith("asyncloader")]


def run_program(source, *options, **kwargs):
    command = [sys.executable, *options, "-c", textwrap.dedent(source)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **kwargs)


class Numbers(Dataset):
    """Sample i is i. Reads end out of order, and those in `bad` raise."""

    def __init__(self, size, bad=()):
        self.size, self.bad, self.read = size, set(bad), []

    def __len__(self):
        return self.size

    def sample(self, index):
        self.read.append(index)
        if index in self.bad:
            raise KeyError(f"bad {index}")
        return index

    async def __getitem__(self, index):
        for _ in range(index * 7 % 5):
            await asyncio.sleep(0)
        return self.sample(index)


class SyncNumbers(Numbers):
    def __getitem__(self, index):
        return self.sample(index)


class Noisy(Numbers):
    """Sample i is (i, a draw from its generator)."""

    def sample(self, index):
        return super().sample(index), int(get_rng().integers(1 << 40))


class SyncNoisy(Noisy):
    def __getitem__(self, index):
        return self.sample(index)


class Gated(Dataset):
    """Reads from `first` on wait until `gate` is set."""

    def __init__(self, size=1000, first=0):
        self.size, self.first = size, first
        self.gate = asyncio.Event()
        self.started, self.waiting, self.cancelled = [], 0, 0

    def __len__(self):
        return self.size

    async def __getitem__(self, index):
        self.started.append(index)
        if index >= self.first:
            self.waiting += 1
            try:
                await self.gate.wait()
            except asyncio.CancelledError:
                self.cancelled += 1
                raise
            finally:
                self.waiting -= 1
        return index


class Threads(Dataset):
    """Notes the threads that its sync reads run on."""

    def __init__(self, size, barrier=None):
        self.size, self.barrier, self.threads = size, barrier, set()

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.threads.add(threading.current_thread())
        if self.barrier:
            self.barrier.wait()
        return np.int64(index)
