"""Accelerate."""

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from torch.utils import data as torchs

import asyncloader
from asyncloader import DataLoader, IterableDataset
from tests.support import ranks
from tests.support.loading import Numbers, collect, flat
from tests.support.ranks import RANK, RANKS, SIZE, each, numbers, samples_of_all_ranks

CONFIGURATIONS = [{}, {"even_batches": False}, {"dispatch_batches": True}, {"split_batches": True}]


def accelerator(**options):
    return Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))


def epoch(loader):
    batches = list(loader)
    assert all(map(torch.is_tensor, batches))
    return [batch.tolist() for batch in batches]


def marked_epoch(loader):
    """With what gradient accumulation and `gather_for_metrics` go by."""
    state = loader.gradient_state
    return [(batch.tolist(), state.end_of_dataloader) for batch in loader]


@each(ranks.FIXED_ORDERS)
@pytest.mark.parametrize("kind", ranks.DATASETS)
@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
def test_each_rank_gets_what_torchs_loader_gives_it(case, kind, options):
    if options.get("split_batches") and case(torchs).get("batch_size") == 3:
        pytest.skip("the ranks cannot halve it")
    ours, theirs = accelerator(**options).prepare(
        DataLoader(ranks.DATASETS[kind](), **case(asyncloader)),
        torchs.DataLoader(range(SIZE), **case(torchs)),
    )
    assert len(ours) == len(theirs)
    assert [marked_epoch(ours) for _ in range(2)] == [marked_epoch(theirs) for _ in range(2)]


@pytest.mark.parametrize("options", [{}, {"dispatch_batches": False}], ids=str)
@pytest.mark.parametrize(
    "stream", [ranks.Stream, lambda: IterableDataset.from_iterable(range(SIZE)).map(int)]
)
async def test_a_stream_is_shared_as_torchs_is(stream, options):
    ours, theirs = accelerator(**options).prepare(
        DataLoader(stream(), 2), torchs.DataLoader(ranks.Stream(), 2)
    )
    assert marked_epoch(ours) == marked_epoch(theirs)
    assert await collect(ours) == epoch(theirs)


@each(ranks.RANDOM_ORDERS | {"in order": lambda: {"batch_size": 4}})
def test_gathering_gives_each_sample_once(case):
    torch.manual_seed(RANK)
    loader = (run := accelerator()).prepare(DataLoader(Numbers(SIZE), **case()))
    first, second = (flat(run.gather_for_metrics(b).tolist() for b in loader) for _ in range(2))
    assert sorted(first) == sorted(second) == [*range(SIZE)]
    assert (first == second) == (case() == {"batch_size": 4})


@each(
    {
        "torch's": lambda rows: torchs.DistributedSampler(rows, RANKS, RANK),
        "padded": lambda rows: asyncloader.DistributedSampler(rows, RANKS, RANK, pad=True),
        "not padded": lambda rows: asyncloader.DistributedSampler(rows, RANKS, RANK),
    }
)
@pytest.mark.parametrize("size", [10, 11, 12, 13])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_gathering_drops_a_distributed_samplers_repeats_only(case, size, batch_size):
    run, tensors, names = accelerator(), [], []
    for batch in run.prepare(DataLoader(range(size), batch_size, sampler=case(range(size)))):
        tensors += run.gather_for_metrics({"rows": batch})["rows"].tolist()
        names += run.gather_for_metrics([str(number) for number in batch.tolist()])
        assert run.gather_for_metrics(batch.sum()).ndim <= 1
    assert sorted(tensors) == [*range(size)]
    assert names == [str(number) for number in tensors]


@each(ranks.SHARDED)
def test_a_sharded_loader_is_not_sharded_again(case):
    run = accelerator()
    own, loader = case(), run.prepare(run.prepare(case()))
    for _ in own.epochs(2):
        assert epoch(loader) == [batch.tolist() for batch in own]


async def test_the_engine_and_its_settings_survive():
    loader = DataLoader(Numbers(12, bad=[5]), 3, shuffle=True, on_error="skip")
    prepared = accelerator().prepare(loader)
    assert isinstance(prepared, DataLoader)
    assert isinstance(prepared, torchs.DataLoader)
    assert samples_of_all_ranks(await collect(prepared)) == [*range(5), *range(6, 12)]
    assert prepared.stats().batches == loader.stats().batches == len(prepared)


def test_an_epoch_that_is_left_early_is_followed_by_a_new_one():
    loader, firsts = accelerator().prepare(DataLoader(range(80), 10, shuffle=True, seed=0)), set()
    for _ in range(3):
        firsts.add(tuple(next(batches := iter(loader)).tolist()))
        next(batches)
    assert len(firsts) == 3


def unsharded_stream():
    return DataLoader(IterableDataset.from_iterable(range(12)).shuffle(4).map(ranks.noisy), 2)


@each(ranks.RESUMABLE | {"dispatched": unsharded_stream})
@pytest.mark.parametrize("stateful", [False, True])
def test_a_run_resumes_from_every_checkpoint(case, stateful, folder):
    """A stateful loader goes on by itself. Any other is skipped forward, as Accelerate advises."""
    if not stateful and isinstance(case().sampler, ranks.Counted):
        pytest.skip("its order follows from neither the seed nor the epoch")
    run, whole, places = accelerator(use_stateful_dataloader=stateful), [], []
    loader = run.prepare(case())
    for number in range(2):
        for step, batch in enumerate(loader, 1):
            whole.append(batch.tolist())
            places.append((number + 1, 0) if loader.end_of_dataloader else (number, step))
            run.save_state(folder / str(len(whole)))
    run.wait_for_everyone()
    for done, (number, step) in enumerate(places[:-1], 1):
        run = accelerator(use_stateful_dataloader=stateful)
        loader = run.prepare(case())
        run.load_state(folder / str(done))
        rest = epoch(loader if stateful else skip_first_batches(loader, step))
        assert rest + (epoch(loader) if number == 0 else []) == whole[done:]


async def test_skipped_batches_are_not_loaded():
    dataset = Numbers(12)
    skipped = skip_first_batches((run := accelerator()).prepare(DataLoader(dataset, 2)), 1)
    skipped = run.skip_first_batches(skipped, 1)
    assert len(skipped) == len(batches := await collect(skipped)) == 6 // RANKS - 2
    assert sorted(dataset.read) == flat(numbers(batches))


@ranks.one_rank
def test_skipping_counts_the_batches_that_were_delivered():
    loader = DataLoader(Numbers(5, bad=[0]), 1, on_error="skip")
    assert numbers(skip_first_batches(loader, 2)) == [[3], [4]]
    with pytest.raises(ValueError, match="in_order=False"):
        list(skip_first_batches(DataLoader(range(4), in_order=False), 1))


@ranks.two_ranks
def test_single_samples_need_a_sampler_that_says_how_to_share():
    with pytest.raises(ValueError, match="batch_size=None"):
        accelerator().prepare(DataLoader(range(4), None))
    batches = torchs.BatchSampler(range(8), 2, False)
    loader = accelerator().prepare(DataLoader(torch.arange(8), None, sampler=batches))
    assert samples_of_all_ranks(epoch(loader)) == [*range(8)]
