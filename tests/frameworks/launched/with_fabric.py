"""Lightning's Fabric."""

import lightning
import pytest
import torch
from torch.utils import data as torchs

import asyncloader
from asyncloader import DataLoader
from tests.support import ranks
from tests.support.loading import Numbers, collect
from tests.support.ranks import RANK, RANKS, SIZE, each, samples_of_all_ranks


@pytest.fixture
def fabric():
    (fabric := lightning.Fabric(accelerator="cpu", devices=RANKS)).launch()
    return fabric


def epoch(loader):
    batches = list(loader)
    assert all(map(torch.is_tensor, batches))
    return [batch.tolist() for batch in batches]


@each(ranks.FIXED_ORDERS | {"shuffle": lambda _: {"batch_size": 2, "shuffle": RANKS > 1}})
@pytest.mark.parametrize("kind", ranks.DATASETS)
def test_each_rank_gets_what_torchs_loader_gives_it(fabric, case, kind):
    ours, theirs = fabric.setup_dataloaders(
        DataLoader(ranks.DATASETS[kind](), **case(asyncloader)),
        torchs.DataLoader(range(SIZE), **case(torchs)),
    )
    assert (len(ours), ours.device) == (len(theirs), theirs.device)
    assert [epoch(ours) for _ in range(3)] == [epoch(theirs) for _ in range(3)]


@each(ranks.RANDOM_ORDERS)
async def test_ranks_with_other_seeds_share_a_new_order_in_each_epoch(fabric, case):
    torch.manual_seed(RANK)
    loader = fabric.setup_dataloaders(DataLoader(Numbers(SIZE), **case()))
    first, second = await collect(loader), await collect(loader)
    assert first != second
    for batches in first, second:
        assert set(samples := samples_of_all_ranks(batches)) == set(range(SIZE))
        assert len(samples) < SIZE + RANKS


@each(ranks.SHARDED)
def test_a_sharded_loader_is_not_sharded_again(fabric, case):
    own, loader = case(), fabric.setup_dataloaders(fabric.setup_dataloaders(case()))
    for _ in own.epochs(2):
        assert epoch(loader) == [batch.tolist() for batch in own]


@each(ranks.RESUMABLE)
def test_a_run_resumes_from_every_checkpoint(fabric, case, folder):
    def steps(loader):
        return (batch.tolist() for _ in loader.epochs(2) for batch in loader)

    whole, loader = [], fabric.setup_dataloaders(case())
    for batch in steps(loader):
        whole.append(batch)
        fabric.save(folder / f"{len(whole)}.ckpt", {"loader": loader})
    for step in range(1, len(whole) + 1):
        state = {"loader": fabric.setup_dataloaders(case())}
        fabric.load(folder / f"{step}.ckpt", state)
        assert list(steps(state["loader"])) == whole[step:]


def test_the_first_ranks_state_fits_the_others(fabric):
    first, second = (fabric.setup_dataloaders(ranks.RESUMABLE["shuffle"]()) for _ in range(2))
    next(batches := iter(first))
    second.load_state_dict(ranks.from_all_ranks(first.state_dict())[0])
    assert epoch(second) == epoch(batches)


def test_a_collate_fn_that_was_written_for_torch_keeps_its_arrays(fabric):
    loader = DataLoader(range(4), 2, collate_fn=lambda samples: torch.tensor(samples).numpy())
    assert not any(map(torch.is_tensor, fabric.setup_dataloaders(loader)))
