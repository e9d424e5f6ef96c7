"""torch's own samplers resume exactly, and keep their orders."""

import json

import pytest

from asyncloader import DataLoader
from tests.support.loading import Noisy, SyncNoisy, plain

pytestmark = pytest.mark.full

SIZE = 40


SAMPLERS = {
    "sequential": lambda data, _: data.SequentialSampler(range(SIZE)),
    "random": lambda data, generator: data.RandomSampler(range(SIZE), generator=generator),
    "replacement": lambda data, generator: data.RandomSampler(range(SIZE), True, 70, generator),
    "subset": lambda data, generator: data.SubsetRandomSampler(range(0, SIZE, 2), generator),
    "weighted": lambda data, generator: data.WeightedRandomSampler(
        range(SIZE), 30, generator=generator
    ),
    "distributed": lambda data, _: data.DistributedSampler(range(SIZE), 2, 1),
}


def steps(loader, step=lambda: None):
    return ((plain(batch), step()) for _ in loader.epochs(3) for batch in loader)


@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
@pytest.mark.parametrize("chance", ["global", "restored global", "generator", "seed"])
@pytest.mark.parametrize("batched", [False, True])
def test_they_resume_at_every_cut(torch, sampler, chance, batched):
    data = torch.utils.data

    def make(number):
        torch.manual_seed(number)
        order = sampler(
            data, torch.Generator().manual_seed(number) if chance == "generator" else None
        )
        seed = 7 if chance == "seed" and number == 0 else None
        if batched:
            return DataLoader(
                Noisy(SIZE), batch_sampler=data.BatchSampler(order, 16, False), seed=seed
            )
        return DataLoader(SyncNoisy(SIZE), 16, sampler=order, seed=seed)

    def step():
        return None if chance == "global" else torch.rand(()).item() * (chance == "restored global")

    def save():
        return json.dumps(first.state_dict()), torch.get_rng_state()

    first, whole = make(0), []
    saved = [save()]
    for outcome in steps(first, step):
        whole.append(outcome)
        saved.append(save())
    for done, (state, global_state) in enumerate(saved):
        second = make(1)
        before = torch.get_rng_state()
        second.load_state_dict(json.loads(state))
        assert torch.get_rng_state().equal(before)
        if chance == "restored global":
            torch.set_rng_state(global_state)
        assert list(steps(second, step)) == whole[done:]


@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
def test_they_draw_from_the_global_generator_as_under_torch(torch, sampler):
    def run(module):
        order = sampler(torch.utils.data, None)
        loader = module(range(SIZE), 16, sampler=order, generator=torch.Generator())
        torch.manual_seed(0)
        return [(batch.tolist(), torch.rand(()).item()) for _ in range(2) for batch in loader]

    assert run(DataLoader) == run(torch.utils.data.DataLoader)


def test_a_program_that_seeds_each_epoch_resumes(torch):
    def make():
        return DataLoader(range(8), 4, sampler=torch.utils.data.RandomSampler(range(8)))

    def run(loader):
        for epoch in loader.epochs(3):
            torch.manual_seed(epoch)
            yield from ((batch.tolist(), loader.state_dict()) for batch in loader)

    whole, states = zip(*run(make()), strict=True)
    for done, state in enumerate(states, 1):
        torch.manual_seed(99)
        (loader := make()).load_state_dict(state)
        assert [batch for batch, _ in run(loader)] == list(whole[done:])


def test_one_ranks_state_fits_another_and_set_epoch_keeps_or_leaves_it(torch):
    def make(rank, ranks=2):
        sampler = torch.utils.data.DistributedSampler(range(SIZE), ranks, rank)
        return DataLoader(Noisy(SIZE), 4, sampler=sampler, seed=0)

    def epoch(loader, number):
        loader.sampler.set_epoch(number)
        return list(map(plain, loader))

    (first := make(0)).sampler.set_epoch(5)
    next(iter(first))
    state = first.state_dict()
    for number, skipped in (5, 1), (6, 0):
        (second := make(1)).load_state_dict(state)
        assert epoch(second, number) == epoch(make(1), number)[skipped:]
        assert sorted(second.dataset.read) == sorted(list(second.sampler)[4 * skipped :])
    with pytest.raises(ValueError, match="'ranks': 2"):
        make(0, ranks=3).load_state_dict(state)


def test_a_state_from_another_sampler_is_refused(torch):
    def make(weights=(1, 2), generator=None):
        sampler = torch.utils.data.WeightedRandomSampler(weights, 4, generator=generator)
        return DataLoader(range(2), sampler=sampler)

    next(iter(first := make()))
    state = first.state_dict()
    for other in make(weights=(2, 1)), make(generator=torch.Generator()):
        with pytest.raises(ValueError, match="another sampler"):
            other.load_state_dict(state)
    state["position"]["mark"]["start"]["drawn"]["generator"] = "AAAA"
    with pytest.raises(ValueError, match="damaged"):
        make().load_state_dict(state)
