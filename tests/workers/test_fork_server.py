"""Workers that are forked from one process, which has imported a slow library for them."""

import colorsys
import os
import signal
import sys

import pytest

from asyncloader import DataLoader
from asyncloader.workers import pickling
from tests.support.loading import run_program
from tests.support.workers import Applied, Numbers, column, epoch, has_ended, until, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the server")

ONE_FORK = """
import os

def refuse():
    raise BlockingIOError(11, "as at a container's limit on processes")

def fork(real=os.fork):
    os.fork = refuse
    return real()

os.fork = fork
"""


@pytest.fixture(autouse=True)
def _a_quick_library_stands_for_torch(monkeypatch):
    monkeypatch.setattr(pickling, "_SLOW_LIBRARIES", ("colorsys",))


def family(die_at=None):
    """Each sample is its worker's pid, that one's parent, and where the library's module lies."""

    def sample(index):
        if index == die_at:
            os._exit(3)
        return os.getpid(), os.getppid(), id(colorsys)

    return Applied(sample)


async def test_workers_of_all_loaders_share_one_import_which_ends_with_them():
    async with (
        DataLoader(family(), 2, num_workers=2) as train,
        DataLoader(family(), 2, num_workers=1) as val,
    ):
        batches = await epoch(train) + await epoch(val)
    workers, (server,), modules = (set(column(batches, field)) for field in range(3))
    assert (len(workers), len(modules)) == (3, 1)
    assert server != os.getpid()
    await until(lambda: all(map(has_ended, [*workers, server])))


@pytest.mark.parametrize("uses_it", [False, True])
async def test_other_workers_are_fresh_interpreters(uses_it):
    dataset = family() if uses_it else Applied(lambda _: (0, os.getppid()))
    context = "spawn" if uses_it else None
    loader = DataLoader(dataset, 2, num_workers=1, multiprocessing_context=context)
    assert set(column(await epoch(loader), 1)) == {os.getpid()}


async def test_a_workers_death_is_reported_with_its_status():
    with pytest.raises(RuntimeError, match=r"\(pid [1-9]\d*\) exited with status 3"):
        await epoch(DataLoader(family(die_at=5), 2, num_workers=2))


async def test_a_killed_server_is_replaced():
    async with DataLoader(family(), 2, num_workers=2) as loader:
        first = await epoch(loader)
        os.kill(column(first, 1)[0], signal.SIGKILL)
        await until(lambda: all(map(has_ended, column(first))))
        assert not set(column(await epoch(loader), 1)) & set(column(first, 1))


async def test_a_fork_that_fails_costs_no_other_worker(tmp_path, monkeypatch, capfd):
    (tmp_path / "one_fork.py").write_text(ONE_FORK)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(pickling, "_slow_libraries", lambda modules: ("one_fork",))
    async with DataLoader(family(), 2, num_workers=1) as train:
        first = await epoch(train)
        with pytest.raises(RuntimeError, match=r"could not be started: \[Errno 11\]"):
            await epoch(DataLoader(family(), 2, num_workers=1))
        assert await epoch(train) == first
    assert not capfd.readouterr().err


def test_a_killed_parent_leaves_nothing_behind():
    program = run_program("""
        import colorsys, os, signal
        from asyncloader import DataLoader
        from asyncloader.workers import pickling

        pickling._SLOW_LIBRARIES = ("colorsys",)

        class Family:
            def __len__(self): return 9
            def __getitem__(self, index): return colorsys and (os.getpid(), os.getppid())

        print(*next(batches := iter(DataLoader(Family(), None, num_workers=1))), os.getpid())
        os.sys.stdout.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    pids = set(map(int, program.stdout.split()))
    assert len(pids) == 3
    wait_until(lambda: all(map(has_ended, pids)))


def test_a_library_is_found_through_the_module_of_a_dataset(monkeypatch):
    assert pickling.pack_dataset(Numbers())[1].slow_libraries == ()
    monkeypatch.setattr("tests.support.workers.convert", colorsys.rgb_to_hls, raising=False)
    assert pickling.pack_dataset(Numbers())[1].slow_libraries == ("colorsys",)


@pytest.mark.full
async def test_forked_workers_draw_from_torch_as_fresh_ones_do(monkeypatch):
    import torch

    monkeypatch.undo()
    dataset = Applied(lambda _: (torch.rand(1).item(), torch.get_num_threads()), 8)
    forked, fresh = [
        await epoch(DataLoader(dataset, 2, num_workers=count, multiprocessing_context=how, seed=0))
        for count, how in [(2, None), (1, "spawn")]
    ]
    assert forked == fresh
    assert len(set(column(forked))) == 8


async def test_a_kept_worker_whose_death_shows_only_in_the_next_epoch_is_replaced():
    def die_the_second_time(_):
        if os.environ.get("HAS_SERVED"):
            os._exit(3)
        os.environ["HAS_SERVED"] = "1"

    options = {"num_workers": 1, "worker_init_fn": die_the_second_time}
    async with DataLoader(family(), 2, **options) as loader:
        first, second = await epoch(loader), await epoch(loader)
    assert len(first) == len(second)
    assert not set(column(first)) & set(column(second))
