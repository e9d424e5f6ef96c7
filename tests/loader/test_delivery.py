"""Nothing is lost or repeated, and a seed fixes everything."""

import asyncio
import contextvars
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader import (
    BatchSampler,
    DataLoader,
    Dataset,
    RandomSampler,
    Sampler,
    SubsetRandomSampler,
    TensorDataset,
    default_collate,
    get_rng,
)
from tests.support.loading import (
    Gated,
    Noisy,
    Numbers,
    SyncNoisy,
    SyncNumbers,
    Threads,
    collect,
    flat,
    plain,
    until,
)


@given(
    kind=st.sampled_from([Numbers, SyncNumbers, range]),
    size=st.integers(1, 70),
    batch_size=st.integers(1, 9),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
    in_order=st.booleans(),
    concurrency=st.sampled_from([None, 1, 3]),
    prefetch_factor=st.sampled_from([None, 1, 3]),
    runner=st.sampled_from([None, "loop", "thread"]),
)
async def test_every_index_is_delivered_once(kind, size, batch_size, **options):
    loader = DataLoader(kind(size), batch_size, **options)
    batches = await collect(loader)
    kept = size - size % batch_size if options["drop_last"] else size
    assert len(batches) == len(loader)
    assert len(flat(batches)) == len(set(flat(batches))) == kept
    if options["in_order"] and not options["shuffle"]:
        assert flat(batches) == list(range(kept))


async def test_a_seed_fixes_order_and_draws_whatever_runs_them():
    async def two_epochs(dataset, **options):
        loader = DataLoader(dataset, 4, shuffle=True, **{"seed": 5} | options)
        return await collect(loader), await collect(loader)

    first, second = expected = await two_epochs(Noisy(30))
    assert await two_epochs(Noisy(30), concurrency=1) == expected
    assert await two_epochs(Noisy(30), runner="thread") == expected
    assert await two_epochs(SyncNoisy(30)) == expected
    assert await two_epochs(SyncNoisy(30), concurrency=8) == expected
    assert await two_epochs(Noisy(30), seed=6) != expected
    assert [order for order, _ in first] != [order for order, _ in second]
    assert len({draw for _, draws in first + second for draw in draws}) == 60


async def test_set_epoch_chooses_the_epoch_and_counting_goes_on_from_it():
    loader = DataLoader(Noisy(20), 5, shuffle=True, seed=0)
    epochs = [await collect(loader) for _ in range(3)]
    loader.set_epoch(1)
    assert [await collect(loader), await collect(loader)] == epochs[1:]


async def test_generators_seed_the_loader_and_no_seed_differs_each_time():
    def order(**options):
        return collect(DataLoader(range(50), 50, shuffle=True, **options))

    rng = np.random.default_rng
    assert await order(generator=rng(1)) == await order(generator=rng(1))
    assert await order(generator=rng(1)) != await order(generator=rng(2))
    assert await order() != await order()


async def test_a_samples_generator_is_one_stream_through_tasks_and_threads():
    class Spread(Numbers):
        async def __getitem__(self, index):
            async def draw():
                return get_rng().random()

            in_task = await asyncio.create_task(draw())
            return in_task, await asyncio.to_thread(lambda: get_rng().random())

    class Straight(Numbers):
        def __getitem__(self, index):
            return get_rng().random(), get_rng().random()

    spread, straight = (DataLoader(kind(9), 3, seed=0) for kind in (Spread, Straight))
    assert await collect(spread) == await collect(straight)


async def test_a_collate_fn_and_a_users_sampler_follow_the_seed():
    class Wrapping(Sampler):
        async def __aiter__(self):
            async for index in RandomSampler(range(20)):
                yield index + int(get_rng().integers(2)) * 20

    def load(seed):
        noisy = lambda samples: (samples, get_rng().random())  # noqa: E731
        return collect(DataLoader(range(40), 5, sampler=Wrapping(), collate_fn=noisy, seed=seed))

    assert await load(1) == await load(1) != await load(2)


async def test_unordered_batches_overtake_a_slow_one():
    release = asyncio.Event()

    class SlowFirst(Numbers):
        async def __getitem__(self, index):
            if index == 0:
                await release.wait()
            return index

    seen = []
    async for batch in DataLoader(SlowFirst(400), 2, in_order=False):
        seen.append(batch.tolist())
        if len(seen) == 199:
            release.set()
    assert seen[-1] == [0, 1]


@pytest.mark.parametrize(("concurrency", "expected"), [(None, 64), (1, 1), (5, 5), (300, 300)])
@pytest.mark.parametrize("batch_size", [1, 7, 512])
async def test_concurrency_is_the_number_of_reads_in_flight(concurrency, expected, batch_size):
    dataset = Gated()
    loading = asyncio.create_task(collect(DataLoader(dataset, batch_size, concurrency=concurrency)))
    await until(lambda: dataset.waiting >= expected)
    for _ in range(20):
        await asyncio.sleep(0)
    assert dataset.waiting == expected
    dataset.gate.set()
    assert flat(await loading) == list(range(1000))


async def test_a_sync_dataset_stays_on_one_thread_that_is_not_the_callers():
    dataset = Threads(40)
    await asyncio.gather(collect(DataLoader(dataset, 4)), collect(DataLoader(dataset, 3)))
    assert len(dataset.threads) == 1
    assert threading.current_thread() not in dataset.threads


async def test_concurrency_overlaps_a_sync_datasets_calls():
    dataset = Threads(80, threading.Barrier(40))
    assert flat(await collect(DataLoader(dataset, 4, concurrency=40))) == list(range(80))


async def test_users_async_code_runs_on_their_loop_with_their_context():
    mine, request = asyncio.get_running_loop(), contextvars.ContextVar("request")

    async def here():
        return asyncio.get_running_loop() is mine and request.get()

    class Async(Numbers):
        async def __getitem__(self, index):
            return await here()

    class Forwarding(Numbers):
        def __getitem__(self, index):
            return here()

    async def collate(samples):
        return [await here()]

    request.set("r1")
    assert await collect(DataLoader(Async(1))) == [["r1"]]
    assert await collect(DataLoader(Forwarding(1))) == [["r1"]]
    assert await collect(DataLoader(SyncNumbers(1), collate_fn=collate)) == [["r1"]]
    assert await collect(DataLoader(Async(1), runner="thread")) == [[False]]


@pytest.mark.parametrize("is_async", [True, False])
async def test_getitems_loads_a_batch_in_one_call(is_async):
    calls = []

    def load(self, indices):
        calls.append(indices)
        return [index * 2 for index in indices]

    async def load_async(self, indices):
        return load(self, indices)

    members = {"__len__": lambda self: 5, "__getitems__": load_async if is_async else load}
    dataset = type("Bulk", (Dataset,), members)()
    assert await collect(DataLoader(dataset, 3)) == [[0, 2, 4], [6, 8]]
    assert calls == [[0, 1, 2], [3, 4]]


async def test_getitems_that_drops_a_sample_is_an_error():
    class Short(Numbers):
        async def __getitems__(self, indices):
            return indices[1:]

    with pytest.raises(ValueError, match="gave 2 samples for 3 indices"):
        await collect(DataLoader(Short(6), 3))


async def test_without_a_batch_size_samples_come_as_they_are():
    assert await collect(DataLoader([None, "a", (1, 2)], None)) == [None, "a", (1, 2)]
    assert await collect(DataLoader(Numbers(3), None, collate_fn=str)) == ["0", "1", "2"]
    by_batch = BatchSampler(range(5), 3, drop_last=False)
    loader = DataLoader(TensorDataset(np.arange(5)), None, sampler=by_batch)
    assert await collect(loader) == [([0, 1, 2],), ([3, 4],)]


async def test_any_kind_of_sampler_and_index_works():
    class Backwards(Sampler):
        async def __aiter__(self):
            for index in (2, 1, 0):
                yield index

    def reused_list():
        batch = []
        for index in range(3):
            batch[:] = [index, index]
            yield batch

    def load(**options):
        return collect(DataLoader("abc", **options))

    for sampler in Backwards(), [2, 1, 0], range(2, -1, -1), np.array([2, 1, 0]), iter([2, 1, 0]):
        assert await load(batch_size=2, sampler=sampler) == [["c", "b"], ["a"]]
    for batches in BatchSampler(Backwards(), 2, False), [[2, 1], [], [0]]:
        assert await load(batch_sampler=batches) == [["c", "b"], ["a"]]
    assert await load(batch_sampler=reused_list()) == [["a", "a"], ["b", "b"], ["c", "c"]]
    keyed = DataLoader({"x": 1, (2, 3): 4}, 2, sampler=["x", (2, 3)])
    assert await collect(keyed) == [[1, 4]]


async def test_a_subclass_of_our_sampler_is_not_bypassed():
    class Evens(RandomSampler):
        def __iter__(self):
            return (index for index in super().__iter__() if index % 2 == 0)

    batches = await collect(DataLoader(range(10), 2, sampler=Evens(range(10))))
    assert sorted(flat(batches)) == [0, 2, 4, 6, 8]


async def test_iterations_and_consumers_may_overlap():
    loader = DataLoader(Numbers(40), 4)
    one, other = await asyncio.gather(collect(loader), collect(loader))
    assert flat(one) == flat(other) == list(range(40))
    shared = aiter(loader)
    parts = await asyncio.gather(collect(shared), collect(shared), collect(shared))
    assert sorted(flat(flat(parts))) == list(range(40))


@pytest.mark.parametrize("kind", [Numbers, SyncNumbers])
def test_plain_for_needs_no_loop(kind):
    with DataLoader(kind(5), 2) as loader:
        assert [plain(batch) for batch in loader] == [[0, 1], [2, 3], [4]]


async def test_plain_for_works_under_a_running_loop_as_in_a_notebook():
    assert [plain(batch) for batch in DataLoader(Numbers(3), 2)] == [[0, 1], [2]]


def test_an_iterator_carries_on_in_a_later_loop():
    batches = aiter(DataLoader(Numbers(300), 100, collate_fn=default_collate))

    async def step():
        return (await anext(batches))[0]

    assert [asyncio.run(step()) for _ in range(3)] == [0, 100, 200]


async def test_an_empty_dataset_gives_no_batch():
    assert await collect(DataLoader([])) == []


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"sampler": [0], "shuffle": True}, "sampler excludes shuffle"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "batch_sampler excludes"),
        ({"batch_sampler": [[0]], "shuffle": True}, "batch_sampler excludes"),
        ({"batch_sampler": [[0]], "sampler": [0]}, "batch_sampler excludes"),
        ({"batch_sampler": [[0]], "drop_last": True}, "batch_sampler excludes"),
        ({"batch_size": None, "drop_last": True}, "excludes drop_last"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"timeout": -1}, "timeout"),
        ({"concurrency": 0}, "concurrency"),
        ({"prefetch_factor": 0}, "prefetch_factor"),
        ({"num_workers": -1}, "num_workers"),
        ({"persistent_workers": True}, "num_workers"),
        ({"on_error": "ignore"}, "on_error"),
        ({"runner": "fibre"}, "runner"),
        ({"output": "jax"}, "output"),
        ({"max_wait": 1}, "max_wait is for streams"),
        ({"seed": 1, "generator": np.random.default_rng()}, "not both"),
    ],
)
def test_bad_arguments_are_named(options, named):
    with pytest.raises(ValueError, match=named):
        DataLoader([1, 2], **options)


def test_a_setting_that_would_be_ignored_cannot_be_changed():
    with pytest.raises(ValueError, match="batch_size cannot be changed"):
        DataLoader([1]).batch_size = 2


async def test_getitems_may_return_whatever_its_collate_fn_understands():
    class Whole(SyncNumbers):
        def __getitems__(self, indices):
            return iter(indices)

    assert await collect(DataLoader(Whole(3), 3, collate_fn=list)) == [[0, 1, 2]]
    assert await collect(DataLoader(Whole(2), None)) == [0, 1]


async def test_a_copy_of_a_loader_starts_over_with_the_same_seed():
    loader = DataLoader(range(20), 5, shuffle=True)
    assert await collect(loader) == await collect(pickle.loads(pickle.dumps(loader)))


async def test_a_large_order_is_prepared_off_the_loop():
    threads = []

    class Noting(SubsetRandomSampler):
        def _order(self, key):
            threads.append(threading.current_thread())
            return super()._order(key)

    batches = await collect(DataLoader(range(20_000), 5000, sampler=Noting(range(20_000))))
    assert sorted(flat(batches)) == list(range(20_000))
    assert threading.current_thread() not in threads
