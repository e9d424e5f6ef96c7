"""Worker processes: how they start, what they share, and how they end."""

import asyncio
import contextlib
import importlib.util
import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest

from asyncloader import DataLoader, get_worker_info
from tests.support.workers import (
    Applied,
    Awaited,
    Deadly,
    Numbers,
    column,
    epoch,
    has_ended,
    place,
    plain,
    until,
    wait_until,
)

both_ways = pytest.mark.parametrize("context", ["spawn", "fork"])


@pytest.fixture
def script(tmp_path):
    """Starts a program that has no `__main__` guard, in a process group of its own."""
    started = []

    def start(text, *arguments):
        (tmp_path / "program.py").write_text(textwrap.dedent(text))
        command = [sys.executable, "-W", "error::ResourceWarning", "program.py", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def memory_behind(array):
    """The permissions and the name of the mapping that holds an array."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, *rest = line.split()
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= array.ctypes.data < end:
            return " ".join([permissions, *rest[3:4]])
    raise AssertionError


@both_ways
async def test_every_worker_takes_part_and_all_end_with_the_block(context):
    context = multiprocessing.get_context(context)
    loader = DataLoader(Applied(place), 2, num_workers=3, multiprocessing_context=context)
    async with loader:
        batches = await epoch(loader)
    assert column(batches) == list(range(24))
    assert (set(column(batches, 2)), set(column(batches, 3))) == ({0, 1, 2}, {3})
    pids = set(column(batches, 1))
    assert len(pids) == 3
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)
    assert get_worker_info() is None
    assert column(await epoch(loader)) == list(range(24))


def test_workers_end_when_the_loader_is_dropped():
    pids = {int(batch[1][0]) for batch in DataLoader(Applied(place), 2, num_workers=2)}
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids))


@both_ways
def test_a_script_needs_no_guard(script, tmp_path, context):
    (tmp_path / "sibling.py").write_text("OFFSET = 10")
    program = script(
        """
        import asyncio, sys, typing
        from random import random
        import sibling
        from asyncloader import DataLoader

        class Sample(typing.NamedTuple):
            value: int
            noise: float

        class Unlucky(Exception): ...

        class Rows:
            def __len__(self): return 9
            def __getitem__(self, index):
                if index == 8: raise Unlucky
                return Sample(transform(index), random())

        transform = lambda index: index + sibling.OFFSET

        async def main():
            batches = []
            try:
                async for batch in DataLoader(
                    Rows(), 2, num_workers=2, multiprocessing_context=sys.argv[1]
                ):
                    batches.append(batch)
            except Unlucky:
                print({type(batch) for batch in batches} == {Sample})
                print(sum(batch.value.sum() for batch in batches))
                print(len({noise for batch in batches for noise in batch.noise}))

        print("started")
        asyncio.run(main())
        """,
        context,
    )
    assert program.communicate() == ("started\nTrue\n108\n8\n", "")


def test_a_scripts_caches_arguments_and_warning_filters_reach_the_workers(script, tmp_path):
    (tmp_path / "flags.py").write_text("import sys\nSTART = int(sys.argv[1])")
    program = script(
        """
        import functools, warnings
        import flags
        from asyncloader import DataLoader

        warnings.filterwarnings("ignore", "dull")

        @functools.cache
        def factorial(n): return n * factorial(n - 1) if n else 1

        class Rows:
            @functools.cached_property
            def start(self): return flags.START
            @functools.lru_cache(2)
            def row(self, index): return self.start + factorial(index)
            def __len__(self): return 4
            def __getitem__(self, index):
                warnings.warn("dull")
                warnings.warn("notable")
                return self.row(index)

        print(*DataLoader(Rows(), None, num_workers=1))
        """,
        "100",
    )
    output, errors = program.communicate()
    assert (output, "dull" in errors, "notable" in errors) == ("101 101 102 106\n", False, True)


@pytest.mark.parametrize("through", ["-c", "-"])
def test_a_program_needs_no_file(through):
    program = (
        "from asyncloader import DataLoader\n"
        "print(*DataLoader(range(4), 2, collate_fn=lambda batch: sum(batch), num_workers=1))"
    )
    command = [sys.executable, through, program]
    ended = subprocess.run(command, input=program, capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("1 5\n", "")


_TOTAL = """
import atexit, os, sys
from asyncloader import DataLoader

def make():
    return DataLoader(range(10), 2, num_workers=2, multiprocessing_context=sys.argv[1])

def show_total(loader):
    print(sum(batch.sum() for batch in loader), flush=True)
"""


@both_ways
@pytest.mark.parametrize("used_before", [False, True])
def test_workers_load_in_an_exit_handler(script, context, used_before):
    ending = f"""
loader = make()
atexit.register(lambda: (show_total(loader), show_total(make())))
if {used_before}:
    show_total(loader)
"""
    output, errors = script(_TOTAL + ending, context).communicate(timeout=30)
    assert (output.split(), errors) == (["45"] * (2 + used_before), "")


@both_ways
def test_a_forked_child_gets_workers_of_its_own(script, context):
    ending = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # of forking a process that has threads
loader = make()
batches = iter(loader)
first = next(batches)
if not os.fork():
    del batches
    show_total(loader)
    sys.exit()
os.wait()
show_total([first, *batches])
"""
    assert script(_TOTAL + ending, context).communicate(timeout=30) == ("45\n45\n", "")


@both_ways
def test_a_default_timeout_for_sockets_does_not_reach_the_workers(script, context):
    ending = "import socket; socket.setdefaulttimeout(5); show_total(make())"
    assert script(_TOTAL + ending, context).communicate(timeout=30) == ("45\n", "")


async def test_a_timeout_names_the_batch_of_a_worker_that_cannot_answer(tmp_path):
    def load(index):
        (tmp_path / "started").touch()
        re.match("(a*)*b", "a" * 100)  # keeps the GIL for good

    async with DataLoader(Applied(load, 2), 2, num_workers=1, timeout=0.05) as loader:
        batches, message = aiter(loader), ""
        while "in worker 0" not in message:
            with pytest.raises(TimeoutError) as caught:
                await anext(batches)
            message = str(caught.value) * (tmp_path / "started").exists()
    assert message.endswith("still waiting for index 0, index 1, in worker 0")


async def test_worker_init_fn_is_told_how_to_reach_the_main_thread():
    def ignore(_):
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)

    async def ignore_on_the_loop(worker):
        ignore(worker)

    async with DataLoader(Numbers(), num_workers=1, worker_init_fn=ignore) as loader:
        with pytest.raises(ValueError, match="make it `async def`"):
            await epoch(loader)
    async with DataLoader(Numbers(), num_workers=1, worker_init_fn=ignore_on_the_loop) as loader:
        assert len(await epoch(loader)) == 24


@pytest.mark.full
async def test_worker_init_fn_is_told_which_get_worker_info_to_use():
    from torch.utils import data

    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    loader = DataLoader(Numbers(), worker_init_fn=lambda _: data.get_worker_info().id, **options)
    with pytest.raises(AttributeError, match="so use asyncloader's"):
        await epoch(loader)


_BUSY_PROGRAM = """
    import asyncio, os, re, sys
    from asyncloader import DataLoader

    class Busy:
        def __len__(self): return 100
        def __getitem__(self, index):
            os.write(1, b"%d\\n" % os.getpid())
            re.match("(a*)*b", "a" * 100)  # keeps the GIL for good

    async def main():
        async for _ in DataLoader(Busy(), num_workers=2, multiprocessing_context=sys.argv[1]):
            pass

    try:
        asyncio.run(main())
    except KeyboardInterrupt:
        print("interrupted")
"""


@both_ways
def test_a_killed_parent_leaves_nothing_behind(script, context):
    program = script(_BUSY_PROGRAM, context)
    pids = [int(program.stdout.readline()) for _ in range(2)]
    files = [os.readlink(link) for pid in pids for link in Path(f"/proc/{pid}/fd").iterdir()]
    assert not any(name.startswith("/dev/shm") for name in files)
    program.kill()
    wait_until(lambda: all(map(has_ended, pids)))


@both_ways
def test_ctrl_c_prints_nothing(script, context):
    program = script(_BUSY_PROGRAM, context)
    pids = [int(program.stdout.readline()) for _ in range(2)]
    os.killpg(program.pid, signal.SIGINT)
    assert program.communicate() == ("interrupted\n", "")
    wait_until(lambda: all(map(has_ended, pids)))


@both_ways
async def test_a_killed_worker_raises_and_a_saved_state_retries(tmp_path, context):
    loader = DataLoader(Deadly(9, tmp_path), 2, num_workers=2, multiprocessing_context=context)
    seen = []

    async def consume():
        async for indices, _ in loader:
            seen.extend(indices.tolist())

    async with loader:
        with pytest.raises(RuntimeError, match=r"worker \d \(pid \d+\) was killed by SIGKILL"):
            await consume()
        loader.load_state_dict(loader.state_dict())
        await consume()
    assert seen == list(range(24))


async def test_a_death_is_raised_while_another_worker_is_stuck(tmp_path):
    async def load(index):
        if index:
            os._exit(3)
        await asyncio.Event().wait()

    async with DataLoader(Awaited(load, 2), num_workers=2) as loader:
        with pytest.raises(RuntimeError, match=r"worker 1 .* exited with status 3.*index 1"):
            await epoch(loader)


async def test_a_worker_that_died_between_epochs_is_replaced():
    async with DataLoader(Applied(place), 4, num_workers=1, persistent_workers=True) as loader:
        (pid,) = set(column(await epoch(loader), 1))
        os.kill(pid, signal.SIGKILL)
        await until(lambda: not Path(f"/proc/{pid}").exists())
        assert column(await epoch(loader)) == list(range(24))


async def test_a_stuck_start_times_out_and_can_be_left():
    options = {"worker_init_fn": lambda _: threading.Event().wait(), "timeout": 0.05}
    async with DataLoader(Numbers(), num_workers=1, **options) as loader:
        with pytest.raises(TimeoutError, match="waiting for a worker to start"):
            await epoch(loader)


async def test_fork_takes_what_does_not_pickle(tmp_path):
    lock, value = threading.Lock(), multiprocessing.get_context("fork").Value("i", 7)
    dataset = Applied(lambda index: (value.value, lock.locked()), 2)
    with pytest.raises(pickle.PicklingError, match='multiprocessing_context="fork"'):
        await epoch(DataLoader(dataset, num_workers=1))
    loader = DataLoader(dataset, 2, num_workers=1, multiprocessing_context="fork")
    assert await epoch(loader) == [[[7, 7], [False, False]]]


async def test_large_arrays_are_shared_until_written(tmp_path):
    rows = np.zeros(1 << 20, np.uint8)
    mapped = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.int32, (100, 1000))[1::2]
    mapped[:] = np.arange(50)[:, None]

    def load(index):
        rows[0] += 1
        return rows[0], mapped[index, 5], memory_behind(rows), memory_behind(mapped)

    async with DataLoader(Applied(load, 2), num_workers=2) as loader:
        batches = await epoch(loader)
    assert (column(batches), column(batches, 1), rows[0]) == ([1, 1], [0, 1], 0)
    (shared,) = set(column(batches, 2))
    assert shared.startswith("rw-p /")  # a private mapping of one file, not a copy on the heap
    assert set(column(batches, 3)) == {f"rw-s {tmp_path / 'rows.npy'}"}


async def test_kept_batches_hold_no_descriptor_or_shared_memory():
    def shared_files():
        sizes = {}
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):  # an earlier loader's may close meanwhile
                if os.readlink(link).endswith("(deleted)"):
                    status = link.stat()
                    sizes[status.st_ino] = status.st_size
        return sizes

    earlier = shared_files()
    dataset = Applied(lambda index: np.full(10_000, index, np.int32), 5000)
    async with DataLoader(dataset, num_workers=2, prefetch_factor=4) as loader:
        descriptors = len(os.listdir("/proc/self/fd"))
        kept = [batch async for batch in loader]
        assert len(os.listdir("/proc/self/fd")) < descriptors + 20
        shared = sum(size for inode, size in shared_files().items() if inode not in earlier)
        assert 0 < shared < 30 * kept[0].nbytes
    assert all((batch == index).all() for index, batch in enumerate(kept))


async def test_the_old_copy_is_gone_before_the_next_one_loads(tmp_path):
    class Exclusive(Numbers):
        def __getitem__(self, index):
            if "claim" not in vars(self):
                self.claim, self.cycle = os.open(tmp_path / "x", os.O_CREAT | os.O_EXCL), self
            return (index,)

        def __del__(self):
            if "claim" in vars(self):
                (tmp_path / "x").unlink()

    async with DataLoader(Exclusive(), 2, num_workers=1) as loader:
        for _ in range(3):
            assert plain(await anext(aiter(loader))) == [[0, 1]]
            assert column(await epoch(loader)) == list(range(24))


async def test_workers_follow_the_folder_and_carry_unfindable_modules(tmp_path, monkeypatch):
    (tmp_path / "loose.py").write_text("def load(index): return (open('word').read(),)")
    spec = importlib.util.spec_from_file_location("loose", tmp_path / "loose.py")
    monkeypatch.setitem(sys.modules, "loose", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    async with DataLoader(Applied(module.load, 1), num_workers=1) as loader:
        for name in "ab":
            (tmp_path / name).mkdir()
            (tmp_path / name / "word").write_text(name)
            monkeypatch.chdir(tmp_path / name)
            assert column(await epoch(loader)) == [name]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"runner": "fast"}, "runner must be .* not 'fast'"),
        ({"runner": "thread", "num_workers": 1}, "excludes num_workers"),
        ({"persistent_workers": True}, "needs num_workers"),
        ({"multiprocessing_context": "fork"}, "needs num_workers"),
        ({"multiprocessing_context": "clone", "num_workers": 1}, "not 'clone'"),
        ({"multiprocessing_context": "fork", "runner": "ray"}, "Ray excludes"),
        ({"worker_init_fn": 3, "num_workers": 1}, "must be a function"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(options, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        DataLoader(Numbers(), **options)


async def test_each_copy_is_set_up_although_iterations_start_together():
    async def set_up(_):
        await asyncio.sleep(0.01)
        get_worker_info().dataset.function = lambda index: (index,)

    async with DataLoader(Applied(None), 4, num_workers=1, worker_init_fn=set_up) as loader:
        both = await asyncio.gather(epoch(aiter(loader)), epoch(aiter(loader)))
    assert column(both[0]) == column(both[1]) == list(range(24))


async def test_a_fork_that_hangs_is_an_error(monkeypatch):
    parent, local = os.getpid(), threading.local()

    class WaitsForLostThreads:
        def __del__(self):
            if os.getpid() != parent:
                signal.pause()

    local.held = WaitsForLostThreads()
    monkeypatch.setattr("asyncloader.workers.process.posix._FORK_SECONDS", 0.2)
    try:
        with pytest.raises(RuntimeError, match="the fork hung"):
            await anext(aiter(DataLoader(range(4), num_workers=1, multiprocessing_context="fork")))
    finally:
        del local.held
