"""What differs for worker processes on Windows."""

import _winapi
import os
import subprocess
import sys
import textwrap
import venv

import numpy as np
import pytest

from asyncloader import DataLoader
from tests.support.workers import Applied, column, epoch, place

PROGRAM = textwrap.dedent("""
    import os, sys
    from asyncloader import DataLoader

    class Places:
        def __len__(self): return 1
        def __getitem__(self, index): return f"{os.getpid()} {sys.prefix}"

    loader = DataLoader(Places(), None, num_workers=1)
    print(*loader, flush=True)
    sys.stdin.read()
    os._exit(0)  # without a word to the worker
""")


def handle_of(pid):
    return _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, int(pid))


def has_ended(handle, seconds=0):
    return _winapi.WaitForSingleObject(handle, seconds * 1000) == _winapi.WAIT_OBJECT_0


async def test_every_worker_takes_part_and_all_end_with_the_block():
    async with DataLoader(Applied(place), 2, num_workers=2) as loader:
        batches, again = await epoch(loader), await epoch(loader)
        workers = [handle_of(pid) for pid in set(column(batches, 1))]
    assert column(batches) == column(again) == list(range(24))
    assert [has_ended(worker) for worker in workers] == [True, True]


def test_large_arrays_go_both_ways():
    rows = np.random.default_rng(0).integers(0, 256, (64, 300_000), np.uint8)
    with DataLoader(Applied(lambda index: rows[index], 64), 4, num_workers=2) as loader:
        assert np.array_equal(np.concatenate(list(loader)), rows)


async def test_a_death_is_an_error():
    async with DataLoader(Applied(lambda _: os._exit(3)), num_workers=1) as loader:
        with pytest.raises(RuntimeError, match=r"worker 0 \(pid \d+\) exited with status 3"):
            await epoch(loader)


def test_in_a_virtual_environment_a_worker_ends_with_its_parent(tmp_path):
    venv.create(tmp_path, system_site_packages=True)
    command = [tmp_path / "Scripts/python.exe", "-c", PROGRAM]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as parent:
        pid, prefix = parent.stdout.readline().strip().split(" ", 1)
        worker = handle_of(pid)
    assert has_ended(worker, 100)
    assert prefix == str(tmp_path) != sys.prefix


def test_fork_is_refused():
    with pytest.raises(ValueError, match="Windows cannot fork"):
        DataLoader(range(4), num_workers=1, multiprocessing_context="fork")
