import asyncio
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncloader import (
    BatchSampler,
    BucketBatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Sampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
    get_rng,
)
from tests.support.loading import Noisy, Numbers, SyncNoisy, collect, flat, plain

SIZE = 23


class Stateful(Sampler):
    """Goes round from a start that moves with each epoch."""

    def __init__(self):
        self.state = {"epoch": 0, "done": 0}

    def __iter__(self):
        while self.state["done"] < SIZE:
            self.state["done"] += 1
            yield (self.state["done"] + 5 * self.state["epoch"]) % SIZE
        self.state = {"epoch": self.state["epoch"] + 1, "done": 0}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class AsyncStateful(Stateful):
    async def __aiter__(self):
        for index in Stateful.__iter__(self):
            await asyncio.sleep(0)
            yield index


SAMPLERS = {
    "sequential": lambda: {"sampler": SequentialSampler(range(SIZE))},
    "shuffle": lambda: {"shuffle": True},
    "replacement": lambda: {"sampler": RandomSampler(range(SIZE), True, 30)},
    "laps": lambda: {"sampler": RandomSampler(range(SIZE), num_samples=50, seed=2)},
    "subset": lambda: {"sampler": SubsetRandomSampler(range(0, SIZE, 2))},
    "weighted": lambda: {"sampler": WeightedRandomSampler(range(SIZE), 15)},
    "weighted once": lambda: {"sampler": WeightedRandomSampler(range(SIZE), 15, False)},
    "distributed": lambda: {"sampler": DistributedSampler(range(SIZE), 1, 0)},
    "list": lambda: {"sampler": [3, 1, 4, 1, 5, 9, 2, 6]},
    "user's": lambda: {"sampler": Stateful()},
    "user's async": lambda: {"sampler": AsyncStateful()},
    "batches": lambda: {"batch_sampler": BatchSampler(RandomSampler(range(SIZE)), 4, True)},
    "buckets": lambda: {"batch_sampler": BucketBatchSampler(range(SIZE), 4)},
    "listed batches": lambda: {"batch_sampler": [[1, 2], [3], [4, 5, 6]]},
}

PAUSE = "between epochs"


async def run(make, cuts=(), epochs=2):
    """Some epochs' batches. After each step in `cuts`, a new loader takes over from the state."""
    loader, steps = make(first=True), []

    def step(outcome):
        nonlocal loader
        steps.append(outcome)
        if len(steps) - 1 not in cuts:
            return False
        state = json.loads(json.dumps(loader.state_dict()))
        loader = make(first=False)
        loader.load_state_dict(state)
        return True

    step("start")
    while steps.count(PAUSE) < epochs:
        async for batch in loader:
            if step(plain(batch)):
                break
        else:
            step(PAUSE)
    return steps


@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
@settings(max_examples=8)
@given(batch_size=st.integers(3, 9), on_error=st.sampled_from(["raise", "skip", "replace"]))
async def test_every_sampler_resumes_at_every_cut(sampler, batch_size, on_error):
    def make(first):
        options = sampler() | {"on_error": on_error}
        options |= {"seed": 7} if first else {"concurrency": 2, "runner": "thread"}
        options |= {} if "batch_sampler" in options else {"batch_size": batch_size}
        return DataLoader(Noisy(SIZE, () if on_error == "raise" else (3, 10)), **options)

    expected = await run(make)
    for cuts in [*([cut] for cut in range(len(expected))), range(len(expected))]:
        assert await run(make, cuts) == expected


class StatefulStream(IterableDataset):
    def __init__(self, sampler):
        self.sampler = sampler
        self.state_dict, self.load_state_dict = sampler.state_dict, sampler.load_state_dict

    def __aiter__(self):
        return aiter(self.sampler)


def noisy(number):
    if number == 4:
        raise KeyError(number)
    return number, get_rng().random()


SOURCES = {
    "range": lambda: IterableDataset.from_iterable(range(SIZE)),
    "user's": lambda: StatefulStream(AsyncStateful()),
    "chain": lambda: IterableDataset.from_iterable(range(9)).shuffle(3) + SOURCES["range"](),
}
OPERATORS = {
    "map": lambda stream: stream.map(noisy),
    "shuffle": lambda stream: stream.map(noisy).shuffle(6),
    "shard": lambda stream: stream.shard(1, 2).map(noisy),
    "filter": lambda stream: stream.map(noisy).filter(lambda sample: sample[1] < 0.6),
    "all": lambda stream: stream.filter(lambda n: n % 3).shuffle(5).shard(0, 2).map(noisy),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("operators", OPERATORS.values(), ids=OPERATORS)
@pytest.mark.parametrize("batch_size", [1, 4])
async def test_streams_resume_at_every_cut(source, operators, batch_size):
    def make(first):
        seed = 7 if first else None
        return DataLoader(operators(source()), batch_size, seed=seed, on_error="skip")

    expected = await run(make)
    for cuts in [*([cut] for cut in range(len(expected))), range(len(expected))]:
        assert await run(make, cuts) == expected


async def state_after(loader, batches):
    iterator = aiter(loader)
    delivered = [plain(await anext(iterator)) for _ in range(batches)]
    return loader.state_dict(), delivered


async def test_skipped_samples_are_not_read_or_decoded():
    state, _ = await state_after(DataLoader(Numbers(10**9), 4, shuffle=True), 3)
    assert len(json.dumps(state)) < 500
    state, delivered = await state_after(DataLoader(Numbers(20), 4, shuffle=True), 3)
    loader = DataLoader(Numbers(20), 4, shuffle=True)
    loader.load_state_dict(state)
    await collect(loader)
    assert sorted(loader.dataset.read + flat(delivered)) == list(range(20))

    def make(mapped):
        stream = IterableDataset.from_iterable(range(20)).map(mapped.sample).shuffle(5)
        return DataLoader(stream.filter(lambda n: True), 4)

    state, delivered = await state_after(make(Numbers(0)), 3)
    loader = make(mapped := Numbers(0))
    loader.load_state_dict(state)
    await collect(loader)
    assert sorted(mapped.read + flat(delivered)) == list(range(20))


@pytest.mark.parametrize("sampler", [lambda: None, Stateful])
@pytest.mark.parametrize("cut", [1, 4, 9])
async def test_exactly_the_undelivered_batches_follow_when_out_of_order(sampler, cut):
    class Stuck(Numbers):
        async def __getitem__(self, index):
            return await asyncio.Future() if index in self.bad else index

    def make(stuck):
        return DataLoader(Stuck(SIZE, stuck), 2, sampler=sampler(), in_order=False)

    everything = await collect(make(()))
    state, delivered = await state_after(make({1, 9}), cut)
    second = make({1})
    second.load_state_dict(state)
    state, more = await state_after(second, 1)
    third = make(())
    third.load_state_dict(state)
    assert sorted(delivered + more + await collect(third)) == sorted(everything)


async def test_set_epoch_keeps_a_loaded_position_in_that_epoch_only():
    def make():
        return DataLoader(SyncNoisy(12), 3, shuffle=True, seed=0)

    reference = make()
    epochs = [await collect(reference) for _ in range(3)]
    loader = make()
    loader.set_epoch(1)
    state, _ = await state_after(loader, 1)
    for epoch, expected in (1, epochs[1][1:]), (2, epochs[2]):
        loader.load_state_dict(state)
        loader.set_epoch(epoch)
        assert await collect(loader) == expected


async def test_a_state_saved_after_an_error_retries_the_batch():
    loader = DataLoader(Numbers(9, bad=[4]), 3)
    with pytest.raises(KeyError):
        await collect(loader)
    mended = DataLoader(Numbers(9), 3)
    mended.load_state_dict(loader.state_dict())
    assert await collect(mended) == [[3, 4, 5], [6, 7, 8]]


async def test_a_state_from_elsewhere_is_refused_with_the_reason():
    def make(indices=(0, 1, 2, 3), values=range(5), **options):
        dataset = Subset(TensorDataset(np.array(values)), indices)
        return DataLoader(dataset, **{"batch_size": 2, "shuffle": True} | options)

    state, _ = await state_after(make(), 1)
    for other, reason in [
        (make(indices=(0, 1, 2)), "another dataset"),
        (make(indices=(0, 1, 2, 4)), "another dataset"),
        (make(values=range(1, 6)), "another dataset"),
        (make(shuffle=False), "another sampler: RandomSampler"),
        (make(batch_size=3), "'batch_size': 2"),
    ]:
        with pytest.raises(ValueError, match=reason):
            other.load_state_dict(state)
    with pytest.raises(ValueError, match="version 2"):
        make().load_state_dict(state | {"version": 2})


async def test_what_cannot_resume_exactly_is_refused():
    class Forgetful(Stateful):
        def state_dict(self):
            return self.state | {"done": 0}

    for loader in DataLoader(range(3), sampler=iter([0])), DataLoader(aiter(Stateful())):
        state = json.loads(json.dumps(loader.state_dict()))
        with pytest.raises(ValueError, match="has no state_dict"):
            loader.load_state_dict(state)
    state, _ = await state_after(DataLoader(range(SIZE), 2, sampler=Forgetful()), 3)
    loader = DataLoader(range(SIZE), 2, sampler=Forgetful())
    loader.load_state_dict(state)
    with pytest.raises(ValueError, match="Forgetful gave other items"):
        await collect(loader)


async def test_saving_never_raises_and_loading_says_why_a_state_is_inexact():
    class Unsafe(Stateful):
        def state_dict(self):
            return self.state | {"seen": {1}}

    stream = IterableDataset.from_iterable(range(SIZE))
    for first, second, reason in [
        (*(DataLoader(range(SIZE), 2, sampler=Unsafe()) for _ in range(2)), "must be JSON-safe"),
        (DataLoader(stream, 2, max_wait=60), DataLoader(stream, 2), "depends on timing"),
    ]:
        state, _ = await state_after(first, 1)
        with pytest.raises(ValueError, match=f"cannot be resumed exactly.*{reason}"):
            second.load_state_dict(json.loads(json.dumps(state)))


STORED = json.loads(Path(__file__).with_name("states_version_1.json").read_text())
STORED_LOADERS = {
    "small shuffle": lambda: DataLoader(SyncNoisy(50), 4, shuffle=True, seed=1),
    "huge shuffle": lambda: DataLoader(range(10**9), 4, shuffle=True, seed=1),
    "ranks": lambda: DataLoader(range(50), 4, sampler=DistributedSampler(range(50), 3, 1)),
    "weighted": lambda: DataLoader(
        range(9), 4, sampler=WeightedRandomSampler(range(9), 40), seed=1
    ),
    "user's": lambda: DataLoader(range(SIZE), 4, sampler=Stateful(), seed=1),
    "stream": lambda: DataLoader(SOURCES["range"]().shuffle(5).filter(bool), 4, seed=1),
}


@pytest.mark.parametrize("name", STORED_LOADERS)
async def test_states_of_format_version_1_still_resume(name):
    loader = STORED_LOADERS[name]()
    loader.load_state_dict(STORED[name]["state"])
    assert json.loads(json.dumps(plain(await anext(aiter(loader))))) == STORED[name]["next"]


def paths(value, path=()):
    yield path
    if isinstance(value, dict):
        for key, member in value.items():
            if key != "source":  # the user's own
                yield from paths(member, (*path, key))


@pytest.mark.parametrize("name", ["ranks", "user's", "stream"])
def test_a_damaged_state_gives_a_value_error_or_works(name):
    refused = 0
    for path in paths(STORED[name]["state"]):
        for junk in (None, -1, 0, 10**30, 1 << 40, "x", [], [3], {}, 1.5, "missing"):
            parent = holder = json.loads(json.dumps({"state": STORED[name]["state"]}))
            *way, last = "state", *path
            for key in way:
                parent = parent[key]
            parent[last] = junk
            if junk == "missing" and path:
                del parent[last]
            loader = STORED_LOADERS[name]()
            try:
                loader.load_state_dict(holder["state"])
                list(loader)
            except ValueError:
                refused += 1
    assert refused > 100


async def test_an_unused_iterator_or_a_peek_inside_an_epoch_does_not_move_the_state():
    loader = DataLoader(range(8), 2)
    state, _ = await state_after(loader, 1)
    loader.load_state_dict(state)
    unused, batches = aiter(loader), aiter(loader)
    assert plain(await anext(batches)) == [2, 3]
    next(iter(loader))
    await anext(batches)
    loader.load_state_dict(loader.state_dict())
    assert await collect(loader) == [[6, 7]]
    await unused.aclose()


async def test_the_epochs_after_a_peek_inside_one_are_those_of_the_uninterrupted_run():
    first, second = (DataLoader(range(40), 4, shuffle=True, seed=1) for _ in range(2))
    batches = aiter(first)
    for _ in range(2):
        await anext(batches)
        next(iter(first))
    await anext(batches)
    second.load_state_dict(first.state_dict())
    assert await collect(second) == await collect(batches)
    for _ in range(2):
        assert await collect(second) == await collect(first)


@pytest.mark.parametrize("ranks", [False, True])
@pytest.mark.parametrize("steps", [1, 3])
def test_a_state_saved_right_after_a_peek_keeps_the_rest_of_the_epoch(ranks, steps):
    sampler = DistributedSampler(range(40), 2, 0) if ranks else None
    first, second = (DataLoader(range(40), 4, not ranks, sampler, seed=1) for _ in range(2))
    batches = iter(first)
    for _ in range(steps):
        next(batches)
    for _ in range(2):
        next(iter(first))
    second.load_state_dict(first.state_dict())
    for uninterrupted in batches, first, first:
        assert list(map(plain, second)) == list(map(plain, uninterrupted))


def test_an_iterator_that_is_kept_from_long_ago_does_not_hold_the_state_back():
    loader = DataLoader(range(8), 2)
    next(kept := iter(loader))
    list(loader)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == 3
    assert loader.state_dict()["position"]["epoch"] == 3
    assert plain(next(kept)) == [2, 3]


async def test_set_epoch_after_loading_reaches_a_users_sampler():
    class Rotating(Stateful):
        def set_epoch(self, epoch):
            self.state["epoch"] = epoch

    loader = DataLoader(range(SIZE), SIZE, sampler=Rotating())
    loader.load_state_dict(loader.state_dict())
    loader.set_epoch(2)
    assert (await collect(loader))[0][0] == 11


async def test_a_sampler_whose_state_ends_at_its_length_gives_a_whole_next_epoch():
    class Counting(Sampler):
        start = done = 0

        def __iter__(self):
            self.done, self.start = self.start, 0
            while self.done < 4:
                self.done += 1
                yield self.done - 1

        def state_dict(self):
            return {"done": self.done}

        def load_state_dict(self, state):
            self.start = self.done = state["done"]

    def make(first):
        return DataLoader(range(4), 2, sampler=Counting())

    expected = await run(make)
    for cut in range(len(expected)):
        assert await run(make, [cut]) == expected
