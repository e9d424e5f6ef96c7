"""A loader never holds up another, and works at any moment of a process's life."""

import asyncio
import json
import sqlite3
import sys
import threading

import numpy as np
import pytest

from asyncloader import CsvImageDataset, DataLoader, IterableDataset, TensorDataset
from asyncloader.collate.nesting import size_of
from asyncloader.runtime import global_generators, own_thread
from asyncloader.runtime.threads import blocking_pool, cpu_pool
from tests.support.images import encoded, picture
from tests.support.loading import Numbers, SyncNumbers, collect, flat, plain, run_program, until

stream_of = IterableDataset.from_iterable


@pytest.fixture
def index(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(picture(4, 4), "PNG"))
    (tmp_path / "index.csv").write_text("path,label\n" + "a.png,0\n" * 64)
    return tmp_path / "index.csv"


@pytest.fixture
def release(monkeypatch):
    """An event for calls to be stuck on, which are taken for stuck at once."""
    monkeypatch.setattr(global_generators, "PATIENCE", 0.01)
    monkeypatch.setattr("asyncloader.loader.epoch._LOOK_AGAIN", 0.01)
    for pool in cpu_pool, blocking_pool, *own_thread._shared:
        monkeypatch.setattr(pool, "_patience", 0.01)
    yield (event := threading.Event())
    event.set()


async def test_a_transform_that_is_stuck_on_every_thread(index, release):
    stuck = []
    dataset = CsvImageDataset(index, transform=lambda _: stuck.append(1) or release.wait())
    waiting = asyncio.create_task(collect(DataLoader(dataset, 64)))
    await until(lambda: len(stuck) > cpu_pool.limit)
    assert len(await collect(DataLoader(CsvImageDataset(index, transform=len), 16))) == 4
    release.set()
    assert len(await waiting) == 1


async def test_forty_plain_datasets_beside_a_stuck_one(release):
    class Stuck(SyncNumbers):
        def sample(self, index):
            return release.wait()

    waiting = asyncio.create_task(collect(DataLoader(Stuck(1))))
    await asyncio.sleep(0)
    for dataset in [SyncNumbers(4) for _ in range(40)] * 2:
        assert await collect(DataLoader(dataset, 4)) == [[0, 1, 2, 3]]
    release.set()
    await waiting


async def test_forty_datasets_each_keep_their_thread():
    class Connected(SyncNumbers):
        database = None

        def sample(self, index):
            self.database = self.database or sqlite3.connect(":memory:")
            (value,) = self.database.execute("select ?", (index,)).fetchone()
            if index == 3:
                self.database.close()
            return value

    loaders = [DataLoader(Connected(4)) for _ in range(40)]
    assert await asyncio.gather(*map(collect, loaders)) == [[[0], [1], [2], [3]]] * 40


@pytest.mark.parametrize("inner_transform", [None, np.flipud])
async def test_a_loader_inside_a_transform(index, inner_transform):
    inner = CsvImageDataset(index, transform=inner_transform)

    def mix(image):
        return image + next(iter(DataLoader(inner, timeout=60)))[0][0]

    assert len(await collect(DataLoader(CsvImageDataset(index, transform=mix), 16))) == 4


async def test_two_failures_at_once_in_a_live_batch_each_come_once(release):
    together = threading.Barrier(2)

    def step(item):
        if item < 2:
            together.wait()
            raise KeyError(item)
        return item

    batches, errors = aiter(DataLoader(stream_of(iter(range(4))).map(step), 4, concurrency=2)), []
    for _ in range(2):
        with pytest.raises(KeyError) as caught:
            await anext(batches)
        errors += caught.value.args
    assert (errors, await collect(batches)) == ([0, 1], [[2, 3]])


def interrupt_at(line):
    """Raise KeyboardInterrupt at the `line`-th call or return inside this package."""
    countdown = iter(range(line, -1, -1))

    def profile(frame, event, _):
        in_package = frame.f_globals["__name__"].startswith("asyncloader")
        may_come = event in ("call", "c_return") and frame.f_code.co_name != "__del__"
        if in_package and may_come and not next(countdown):
            sys.setprofile(None)
            raise KeyboardInterrupt

    sys.setprofile(profile)


INTERRUPTED = {
    "arrays": lambda: DataLoader(TensorDataset(np.arange(12)), 2, shuffle=True, seed=0),
    "plain": lambda: DataLoader(SyncNumbers(12), 2),
    "stream": lambda: DataLoader(stream_of(range(12)).shuffle(3), 2, seed=0),
    "no state": lambda: DataLoader(SyncNumbers(12), 2, sampler=iter(range(12))),
}


@pytest.mark.parametrize("name", INTERRUPTED)
def test_after_ctrl_c_at_any_call_an_iterator_goes_on_whole_or_raises(name):
    expected, outcomes = list(map(plain, INTERRUPTED[name]())), set()
    for line in range(200):
        batches = iter(INTERRUPTED[name]())
        seen = [next(batches)]
        try:
            interrupt_at(line)
            seen.extend(batches)
        except KeyboardInterrupt:
            outcomes.add("interrupted")
        finally:
            sys.setprofile(None)
        try:
            seen.extend(batches)
        except RuntimeError as error:
            outcomes.add(str(error)[:30])
        else:
            assert list(map(plain, seen)) == expected
    refusal = {"this iteration was interrupted"} if name == "no state" else set()
    assert outcomes == {"interrupted"} | refusal


def test_a_state_saved_on_ctrl_c_counts_only_what_arrived():
    for line in range(150):
        first, second = INTERRUPTED["arrays"](), INTERRUPTED["arrays"]()
        seen = [next(batches := iter(first))]
        interrupt_at(line)
        with pytest.raises(KeyboardInterrupt):
            seen.extend(batches)
        second.load_state_dict(first.state_dict())
        assert sorted(flat(plain(batch)[0] for batch in [*seen, *second])) == list(range(12))


PROGRAM = """
import asyncio, atexit, os, sys
import numpy as np
from asyncloader import DataLoader, IterableDataset
class Async:
    def __len__(self): return 400
    async def __getitem__(self, index): return await asyncio.sleep(0, index)
def loaders():
    yield DataLoader(Async(), 4)
    yield DataLoader(range(400), 4, prefetch_factor=2, collate_fn=np.array)
    yield DataLoader(IterableDataset.from_iterable(range(400)).map(abs).filter(np.isfinite), 4)
def total(batches): return sum(int(batch.sum()) for batch in batches)
def show(): print(*map(total, loaders()), flush=True)
"""


@pytest.mark.parametrize("used_before", [False, True])
def test_loading_works_in_an_exit_handler(used_before):
    done = run_program(PROGRAM + "atexit.register(show)\n" + "show()" * used_before)
    assert (done.stdout, done.stderr) == ("79800 79800 79800\n" * (1 + used_before), "")


def test_a_child_forked_in_the_middle_of_an_epoch_goes_on_with_it():
    ending = """
for loader in loaders():
    batches = iter(loader)
    first = total([next(batches)])
    if child := os.fork():
        os.waitpid(child, 0)
    print(first + total(batches), flush=True)
    if not child:
        sys.exit()
"""
    done = run_program(PROGRAM + ending, "-W", "ignore")
    assert (done.stdout, done.stderr) == ("79800\n" * 6, "")


async def test_values_that_wait_between_two_places_are_bounded(monkeypatch):
    monkeypatch.setattr("asyncloader.engine.route._MOST_WAITING_BYTES", 3 << 20)
    release, reads = threading.Event(), Numbers(0)

    async def read(number):
        reads.sample(number)
        return bytes(1 << 20)

    loader = DataLoader(stream_of(range(64)).map(read).map(lambda _: release.wait()), 64)
    loading = asyncio.create_task(collect(loader))
    await until(lambda: len(reads.read) >= 4)
    for _ in range(100):
        await asyncio.sleep(0)
    waiting = len(reads.read)
    release.set()
    assert len(flat(await loading)) == 64
    assert waiting <= 5 + cpu_pool.limit


class Slotted:
    __slots__ = ("images",)


@pytest.mark.parametrize("kind", [Slotted, type("Plain", (), {})])
def test_a_batch_of_the_users_own_class_is_measured(kind):
    batch = kind()
    batch.images = {"large": [np.zeros(1 << 20, np.uint8)] * 20}
    assert size_of(batch) == 20 << 20


async def test_the_window_counts_samples_that_a_collate_fn_hides(monkeypatch):
    monkeypatch.setattr("asyncloader.loader.window_size._BUDGET_BYTES", 4 << 20)

    class Large(Numbers):
        def sample(self, index):
            return super().sample(index), bytes(1 << 20)

    batches = aiter(loader := DataLoader(Large(99), concurrency=2, collate_fn=lambda s: lambda: s))
    await anext(batches)
    await until(lambda: len(loader.dataset.read) >= 4)
    for _ in range(100):
        await asyncio.sleep(0)
    assert len(loader.dataset.read) <= 5


@pytest.mark.parametrize(
    "fail",
    [
        lambda large: json.loads('"' + large),
        lambda large: (large.encode() + b"\xff").decode(),
        lambda large: [large].missing,
        lambda large: {}[large],
    ],
)
async def test_failures_do_not_keep_their_samples(fail):
    loader = DataLoader(
        stream_of([1, 1 << 20]).map(lambda n: n < 2 or fail("x" * n)), on_error="skip"
    )
    await collect(loader)
    ((_, error),) = loader.failures
    held = error.args, vars(error), getattr(error, "object", 0), getattr(error, "obj", 0)
    assert size_of(held) < 20_000


async def test_the_window_counts_a_streams_records(monkeypatch):
    monkeypatch.setattr("asyncloader.loader.window_size._BUDGET_BYTES", 4 << 20)
    taken = Numbers(0)
    records = stream_of(bytes(taken.sample(number) + (1 << 20)) for number in range(99))
    batches = aiter(DataLoader(records.map(len), concurrency=2))
    await anext(batches)
    await until(lambda: len(taken.read) >= 4)
    for _ in range(100):
        await asyncio.sleep(0)
    assert len(taken.read) <= 6
