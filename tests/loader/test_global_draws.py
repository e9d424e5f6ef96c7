"""The seed fixes steps that draw from a global generator, and the step's own draws stay its own."""

import asyncio
import random
import threading

import numpy as np
import pytest

from asyncloader import CsvImageDataset, DataLoader, IterableDataset, TensorDataset, get_rng
from asyncloader import transforms as T
from asyncloader.engine import draws
from asyncloader.runtime import global_generators
from tests.support.images import encoded, picture
from tests.support.loading import Numbers, collect, flat, plain, until

SIZE = 48


@pytest.fixture
def index(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(picture(4, 4), "PNG"))
    (tmp_path / "index.csv").write_text("path,label\n" + "a.png,0\n" * SIZE)
    return tmp_path / "index.csv"


def draw(_=None):
    return random.random() + np.random.normal()


async def draw_between_waits(_):
    first = draw()
    await asyncio.sleep(0)
    return first + draw()


class Drawing(Numbers):
    async def __getitem__(self, index):
        return await draw_between_waits(index)


class Wrapping(CsvImageDataset):
    async def __getitem__(self, index):
        return draw() + (await super().__getitem__(index))[0]


class Rarely:
    """Draws for only a few samples, long after the first batch."""

    def __init__(self):
        self.choices = {"late": [draw]}

    def __call__(self, number):
        return float(number) + self._noise() if number % 20 == 19 else float(number)

    def _noise(self):
        return self.choices["late"][0]()


async def in_tasks(number):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(draw_between_waits(number))
    pair = await asyncio.gather(draw_between_waits(number), draw_between_waits(number))
    return task.result() + pair[0] - pair[1]


async def on_threads(number):
    pair = await asyncio.gather(asyncio.to_thread(draw), asyncio.to_thread(Rarely(), 19))
    return pair[0] - pair[1] + await asyncio.to_thread(abs, number)


def stream():
    return IterableDataset.from_iterable(range(SIZE))


LOADERS = {
    "transform": lambda index: {"dataset": CsvImageDataset(index, transform=draw)},
    "label": lambda index: {"dataset": CsvImageDataset(index, None, len, draw)},
    "async": lambda index: {"dataset": CsvImageDataset(index, transform=draw_between_waits)},
    "between ours": lambda index: {
        "dataset": CsvImageDataset(
            index, None, T.Compose([T.ToTensor(), lambda x: x + draw(), T.Normalize([0], [2])])
        )
    },
    "collate": lambda index: {"dataset": TensorDataset(np.arange(SIZE)), "collate_fn": draw},
    "map": lambda index: {"dataset": stream().map(draw).map(abs).map(draw_between_waits)},
    "now and then": lambda index: {"dataset": stream().map(lambda n: draw() if n % 3 else 0.0)},
    "rarely": lambda index: {"dataset": stream().map(Rarely())},
    "in tasks": lambda index: {"dataset": stream().map(in_tasks)},
    "on threads": lambda index: {"dataset": stream().map(on_threads)},
    "filter": lambda index: {"dataset": stream().filter(lambda _: random.random() < 0.5)},
    "async dataset": lambda index: {"dataset": Drawing(SIZE)},
    "override": lambda index: {"dataset": Wrapping(index, transform=draw)},
}


def seed_the_step():
    random.seed(1)
    np.random.seed(1)


@pytest.mark.parametrize("options", LOADERS.values(), ids=LOADERS)
async def test_every_way_of_running_gives_the_same_and_leaves_the_step_alone(index, options):
    def make(**more):
        seed_the_step()
        return DataLoader(batch_size=4, seed=0, **options(index), **more)

    def step():
        return [draw() for _ in range(200)]

    runs = [
        [(plain(batch), step()) for batch in make()],
        [(plain(batch), step()) async for batch in make(concurrency=3)],
        [(plain(batch), await asyncio.to_thread(step)) async for batch in make()],
    ]
    async with make(num_workers=2, multiprocessing_context="fork") as loader:
        runs.append([(plain(batch), step()) async for batch in loader])
    assert runs[0] == runs[1] == runs[2] == runs[3]
    assert len({repr(batch) for batch, _ in runs[0]}) == len(runs[0])
    seed_the_step()
    assert [numbers for _, numbers in runs[0]] == [step() for _ in runs[0]]


async def test_a_read_that_goes_on_to_a_thread_stays_clear_of_a_step_that_holds_the_loop(
    index, monkeypatch
):
    def late(*args, run=draws._SeededCall.run, **options):
        threading.Event().wait(0.001)  # as when the thread waits for a core
        return run(*args, **options)

    monkeypatch.setattr(draws._SeededCall, "run", late)

    stepping, met = threading.Event(), []

    def transform(_):
        met.append(stepping.is_set())
        return draw()

    async for _ in DataLoader(Wrapping(index, transform=transform), 1, concurrency=4):
        stepping.set()
        draw(), threading.Event().wait(0.002)  # lets the threads run
        stepping.clear()
    assert met == [False] * SIZE


async def test_epochs_differ_and_a_resumed_one_draws_the_same(index):
    first, second = (DataLoader(CsvImageDataset(index, None, draw), 4, seed=0) for _ in range(2))
    earlier = await collect(first)
    await anext(batches := aiter(first))
    second.load_state_dict(first.state_dict())
    assert await collect(second) == await collect(batches) != earlier[1:]


async def test_a_step_that_begins_to_draw_in_a_later_epoch_is_noticed():
    async def run():
        augment = []
        loader = DataLoader(stream().map(lambda _: draw() if augment else 0.0), 4, seed=0)
        await collect(loader)
        augment.append(True)
        return await collect(loader)

    assert await run() == await run()


@pytest.mark.parametrize("value", [lambda: 0, lambda: get_rng().random()])
def test_a_step_that_does_not_draw_from_them_goes_on_during_the_training_step(value):
    reached = [threading.Event() for _ in range(SIZE)]

    def step(number):
        reached[number].set()
        return value()

    for number, _ in enumerate(DataLoader(stream().map(step), prefetch_factor=3)):
        assert reached[min(number + 3, SIZE - 1)].wait(30)


async def test_decoding_stays_ahead_of_a_step_that_draws():
    before, after = Numbers(0), Numbers(0)
    steps = stream().map(before.sample).map(lambda n: after.sample(n) + draw())
    batches = aiter(loader := DataLoader(steps, 4))
    await anext(batches)
    called = len(after.read)
    await until(lambda: len(before.read) == SIZE)
    assert len(after.read) == called < SIZE
    await collect(batches)
    assert "draws from a global generator" in loader.stats().diagnosis


async def test_calls_that_wait_for_each_other_are_not_kept_on_trial(monkeypatch):
    monkeypatch.setattr(global_generators, "PATIENCE", 0.01)
    monkeypatch.setattr("asyncloader.loader.epoch._LOOK_AGAIN", 0.01)
    together, state = threading.Barrier(4), random.getstate()
    waiting = stream().map(lambda number: together.wait() * 0 + number)
    assert flat(await collect(DataLoader(waiting, 4, concurrency=4))) == list(range(SIZE))
    assert random.getstate() == state


async def test_two_loaders_that_draw_keep_their_own_numbers():
    def make(seed):
        return DataLoader(stream().map(draw), 4, seed=seed)

    together = await asyncio.gather(collect(make(0)), collect(make(1)))
    assert together == [await collect(make(0)), await collect(make(1))]


class Pooled(Numbers):
    """Holds one of a few connections across a suspension, and draws."""

    def __init__(self, size, bad=()):
        super().__init__(size, bad)
        self.connections, self.held = asyncio.Semaphore(4), 0

    async def __getitem__(self, index):
        async with self.connections:
            self.held += 1
            try:
                return self.sample(index), await draw_between_waits(index)
            finally:
                self.held -= 1


def test_no_read_is_left_half_done_during_a_step_that_draws():
    dataset = Pooled(400)
    for step, _ in enumerate(DataLoader(dataset, 4)):
        draw()
        assert dataset.held == 0
        if step == 2:
            assert len(list(DataLoader(dataset, 50))) == 8


async def test_going_on_after_an_error_changes_no_other_sample():
    expected = await collect(DataLoader(Pooled(200), 4, seed=0))
    batches = aiter(DataLoader(Pooled(200, bad=[9]), 4, seed=0))
    first = [plain(await anext(batches)) for _ in range(2)]
    with pytest.raises(KeyError):
        await anext(batches)
    state = random.getstate()
    await asyncio.sleep(0)
    assert first + await collect(batches) == expected[:2] + expected[3:]
    assert random.getstate() == state


async def test_plain_code_of_another_loader_keeps_the_generators_to_itself():
    class Pairs(Numbers):
        def __getitem__(self, index):
            pair = []
            for _ in "image", "mask":
                random.seed(index)
                threading.Event().wait(0.0002)  # lets the other loader's reads run
                pair.append(random.random())
            return pair[0] == pair[1]

    batches = aiter(DataLoader(Drawing(4000), 4, prefetch_factor=900))
    await anext(batches), await anext(batches)
    assert all(flat(await collect(DataLoader(Pairs(40), 4))))
    await batches.aclose()


async def test_a_cancelled_anext_waits_for_the_seeded_call_under_way():
    inside, release = threading.Event(), threading.Event()

    def step(number):
        first = draw()
        if number == 9:
            inside.set()
            release.wait()
        return first + draw()

    batches = aiter(DataLoader(stream().map(step), 4, seed=0))
    seen = []

    async def consume():
        async for batch in batches:
            seen.append(plain(batch))  # noqa: PERF401 (it is cancelled on the way)

    consuming = asyncio.create_task(consume())
    await until(inside.is_set)
    consuming.cancel()
    for _ in range(20):
        await asyncio.sleep(0)
    assert not consuming.done()
    release.set()
    await asyncio.wait([consuming])
    draw()
    assert seen + await collect(batches) == await collect(DataLoader(stream().map(step), 4, seed=0))


def test_a_rare_draw_inside_compose_is_seeded(index):
    def run():
        rarely = T.Compose([T.ToTensor(), lambda _: draw() if get_rng().random() < 0.05 else 0.0])
        loader = DataLoader(CsvImageDataset(index, None, rarely), 1, seed=0, prefetch_factor=1)
        return [value.item() for value, _ in loader]

    state, values = random.getstate(), run()
    assert (any(values[:4]), any(values)) == (False, True)
    assert values == run()
    assert random.getstate() == state


async def test_a_task_that_outlives_its_sample_is_left_alone():
    go, tasks = asyncio.Event(), []

    async def step(number):
        tasks.append(asyncio.create_task(go.wait()))
        return draw()

    loop = asyncio.get_running_loop()
    assert len(flat(await collect(DataLoader(stream().map(step), 4)))) == SIZE
    assert (loop.get_task_factory(), "run_in_executor" in vars(loop)) == (None, False)
    go.set()
    assert await asyncio.gather(*tasks) == [True] * SIZE
