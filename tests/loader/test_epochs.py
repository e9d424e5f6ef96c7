"""What a job needs in order to be restarted: the epochs that are left, and its failures."""

import pytest

from asyncloader import DataLoader, DistributedSampler, IterableDataset
from tests.support.loading import Numbers, collect, plain

LOADERS = {
    "shuffle": lambda: DataLoader(range(5), 2, shuffle=True, seed=0),
    "ranks": lambda: DataLoader(range(9), 2, sampler=DistributedSampler(range(9), 2, 1)),
    "batches": lambda: DataLoader(range(5), batch_sampler=[[0], [3, 4]]),
    "stream": lambda: DataLoader(IterableDataset.from_iterable(range(5)).shuffle(3), 2, seed=0),
}


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_a_resumed_job_has_the_epochs_that_are_left_and_no_empty_one(make):
    loader, steps, states = make(), [], []
    for epoch in loader.epochs(3):
        for batch in loader:
            steps.append((epoch, plain(batch)))
            states.append((len(steps), loader.state_dict()))
        states.append((len(steps), loader.state_dict()))
    for done, state in states:
        (loader := make()).load_state_dict(state)
        rest = {epoch: list(map(plain, loader)) for epoch in loader.epochs(3)}
        assert [(epoch, batch) for epoch in rest for batch in rest[epoch]] == steps[done:]
        assert all(rest.values())


def test_a_peek_uses_up_no_epoch():
    loader, untouched = LOADERS["shuffle"](), LOADERS["shuffle"]()
    next(iter(loader))
    for epoch, same in zip(loader.epochs(2), untouched.epochs(2), strict=True):
        assert (epoch, list(map(plain, loader))) == (same, list(map(plain, untouched)))
        next(iter(loader))


@pytest.mark.parametrize("on_error", ["skip", "replace"])
async def test_on_failure_hears_of_each_failure_before_its_batch(on_error):
    heard = []
    loader = DataLoader(
        Numbers(9, bad=[1, 7]), 3, on_error=on_error, on_failure=lambda *pair: heard.append(pair)
    )
    await anext(batches := aiter(loader))
    assert heard[0][0] == 1
    await collect(batches)
    assert heard == loader.failures
    assert {index for index, _ in heard} == {1, 7}


async def test_a_batch_whose_on_failure_raises_comes_again():
    full = [OSError("the disk is full")]

    def record(index, error):
        if full:
            raise full.pop()

    batches = aiter(loader := DataLoader(Numbers(4, [1]), 2, on_error="skip", on_failure=record))
    with pytest.raises(OSError, match="full"):
        await anext(batches)
    assert (await collect(batches), len(loader.failures)) == ([[0], [2, 3]], 1)


def test_an_on_failure_that_would_never_be_heard_is_refused():
    async def later(index, error):
        pass

    with pytest.raises(ValueError, match="on_error"):
        DataLoader([1], on_failure=print)
    with pytest.raises(TypeError, match="plain function"):
        DataLoader([1], on_error="skip", on_failure=later)
