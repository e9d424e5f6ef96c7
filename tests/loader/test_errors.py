"""An error is itself, and `on_error` never hides a broken source."""

import asyncio
import traceback

import numpy as np
import pytest

from asyncloader import DataLoader, DistributedSampler, Subset, TensorDataset
from tests.support.loading import (
    Gated,
    Noisy,
    Numbers,
    SyncNoisy,
    SyncNumbers,
    collect,
    flat,
    loader_tasks,
    until,
)

both_kinds = pytest.mark.parametrize("kind", [Numbers, SyncNumbers])


@both_kinds
async def test_an_error_keeps_its_type_and_traceback_and_comes_in_its_turn(kind):
    batches = aiter(DataLoader(kind(12, bad=[7]), 3))
    assert [(await anext(batches)).tolist() for _ in range(2)] == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(KeyError, match="bad 7") as caught:
        await anext(batches)
    assert caught.value.__notes__ == ["while loading index 7"]
    assert traceback.extract_tb(caught.tb)[-1].name == "sample"
    await until(lambda: not loader_tasks())
    assert await collect(batches) == [[9, 10, 11]]


@pytest.mark.parametrize(
    ("on_error", "bad", "left_out"),
    [("raise", [7], range(40)), ("skip", range(5, 110), range(5, 120))],
)
async def test_every_row_is_delivered_or_listed_if_loading_goes_on(on_error, bad, left_out):
    loader = DataLoader(Numbers(200, bad), 40, on_error=on_error)
    batches, delivered = aiter(loader), []
    with pytest.raises(KeyError):  # noqa: PT012
        while True:
            delivered += (await anext(batches)).tolist()
    delivered += flat(await collect(batches))
    assert [index for index, _ in loader.failures] == list(left_out)
    assert sorted([*delivered, *left_out]) == list(range(200))
    assert "left out when loading went on after KeyError" in str(loader.failures[-1].error)


async def test_many_failures_are_logged_as_a_summary(caplog):
    loader = DataLoader(Numbers(500, bad=range(0, 500, 2)), 50, on_error="skip")
    await collect(loader)
    assert [record.getMessage() for record in caplog.records[10:]] == [
        "skipped 100 samples so far (100 KeyError); see loader.failures",
        "skipped 250 samples in this epoch (250 KeyError); see loader.failures",
    ]


async def test_an_error_does_not_wait_for_the_rest_of_its_batch():
    class OneBad(Gated):
        async def __getitem__(self, index):
            return 1 / 0 if index == 2 else await super().__getitem__(index)

    with pytest.raises(ZeroDivisionError):
        await collect(DataLoader(OneBad(), 4))


@pytest.mark.parametrize("error", [StopIteration, StopAsyncIteration, asyncio.CancelledError])
async def test_errors_that_would_end_the_epoch_silently_do_not(error):
    class Raising(Numbers):
        def sample(self, index):
            raise error

    class SyncRaising(SyncNumbers, Raising):
        pass

    for dataset in Raising(4), SyncRaising(4):
        with pytest.raises(RuntimeError) as caught:
            await collect(DataLoader(dataset, 2))
        assert isinstance(caught.value.__cause__, error)


async def test_system_exit_is_never_skipped():
    class Exiting(SyncNumbers):
        def sample(self, index):
            raise SystemExit(3)

    with pytest.raises(SystemExit):
        await collect(DataLoader(Exiting(4), on_error="skip"))


async def test_a_samplers_error_comes_after_the_batches_before_it():
    def indices():
        yield from range(4)
        raise OSError("index server is down")

    batches = aiter(DataLoader(range(9), 2, sampler=indices()))
    assert [(await anext(batches)).tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(OSError, match="index server"):
        await anext(batches)


async def test_a_bad_index_is_named_on_the_fast_paths():
    arrays = TensorDataset(np.arange(5))
    for dataset in arrays, Subset(arrays, np.arange(5)):
        with pytest.raises(IndexError) as caught:
            await collect(DataLoader(dataset, 3, sampler=[0, 9, 1]))
        assert caught.value.__notes__ == ["while loading index 9"]
        assert await collect(DataLoader(dataset, 3, sampler=[0, 9, 1], on_error="skip")) == [
            ([0, 1],)
        ]


async def test_a_collating_error_names_the_datasets_indices():
    samples = [np.zeros(2)] * 8 + [np.zeros(3)]
    with pytest.raises(ValueError, match="pad_collate") as caught:
        await collect(DataLoader(samples, 3, on_error="skip"))
    assert caught.value.__notes__ == ["while collating index 6, index 8"]


@both_kinds
async def test_skip_leaves_other_batches_where_they_are(kind, caplog):
    loader = DataLoader(kind(9, bad=[1, 3, 4, 5]), 3, on_error="skip")
    assert await collect(loader) == [[0, 2], [6, 7, 8]]
    assert [(index, type(error)) for index, error in loader.failures] == [
        (index, KeyError) for index in (1, 3, 4, 5)
    ]
    assert "skipped a sample: KeyError: 'bad 1' (while loading index 1" in caplog.text
    assert loader.failures[0].error.__traceback__ is None
    loader.dataset.bad = set()
    await collect(loader)
    assert loader.failures == []


async def test_skip_finds_the_bad_sample_behind_getitems():
    class Bulk(Numbers):
        async def __getitems__(self, indices):
            return [self.sample(index) for index in indices]

    loader = DataLoader(Bulk(6, bad=[4]), 3, on_error="skip")
    assert await collect(loader) == [[0, 1, 2], [3, 5]]
    assert [index for index, _ in loader.failures] == [4]


@pytest.mark.parametrize("wrap", [list, iter])
@pytest.mark.parametrize("batch_size", [1, 8])
async def test_replace_takes_from_the_samplers_own_indices_by_the_seed(wrap, batch_size):
    own, bad = range(0, 600, 2), {*range(0, 600, 6)}

    async def load(kind, **options):
        dataset = kind(600, bad)
        loader = DataLoader(dataset, batch_size, sampler=wrap(own), on_error="replace", **options)
        return await collect(loader), [index for index, _ in loader.failures]

    batches, failed = expected = await load(Noisy, seed=1)
    delivered = flat(indices for indices, _ in batches)
    assert len(delivered) == len(own)
    assert set(delivered) == set(own) - bad
    assert all(got == asked for got, asked in zip(delivered, own, strict=True) if asked not in bad)
    assert sorted(failed) == sorted(bad)
    assert await load(SyncNoisy, seed=1, concurrency=5) == expected
    assert [i for i, _ in (await load(Noisy, seed=2))[0]] != [i for i, _ in batches]


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("batch_size", [1, 16, 300])
async def test_a_hundred_failures_in_a_row_raise(on_error, batch_size):
    def load(count):
        return collect(DataLoader(Numbers(400, range(5, 5 + count)), batch_size, on_error=on_error))

    assert len(flat(await load(99))) == (301 if on_error == "skip" else 400)
    with pytest.raises(KeyError, match="100 samples in a row failed"):
        await load(100)


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("size", [1, 7, 5000])
async def test_an_epoch_with_no_good_sample_raises_soon(on_error, size):
    dataset = Numbers(size, bad=range(size))
    with pytest.raises(KeyError, match="giving up"):
        await collect(DataLoader(dataset, 32, on_error=on_error))
    assert len(dataset.read) < 2000


async def test_a_wholly_skipped_batch_raises_where_ranks_move_in_step():
    dataset = Numbers(8, bad=[0, 2])
    sampler = DistributedSampler(dataset, 2, 0, shuffle=False)
    with pytest.raises(KeyError, match="out of step"):
        await collect(DataLoader(dataset, 2, sampler=sampler, on_error="skip"))


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_forgotten_await_gets_a_hint():
    class Ported(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0]

    with pytest.raises(TypeError, match="are awaited"):
        await collect(DataLoader(Ported(np.arange(1))))
