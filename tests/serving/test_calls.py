import asyncio

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader.collate import default_collate, pad_collate
from asyncloader.serving import Batcher
from tests.support.serving import Model, outcomes


async def answers(fn, samples, **options):
    async with Batcher(fn, **options) as batcher:
        return await outcomes(batcher, samples)


def as_async(function):
    async def wrapper(batch):
        await asyncio.sleep(0)
        return function(batch)

    return wrapper


either_kind = pytest.mark.parametrize("kind", [lambda f: f, as_async], ids=["plain", "async"])


async def test_nested_outputs_are_split():
    def fn(batch):
        return batch["x"] + 1, {"name": [name.upper() for name in batch["name"]]}

    results = await answers(fn, [{"x": 1, "name": "a"}, {"x": 2, "name": "b"}])
    assert results == [(2, {"name": "A"}), (3, {"name": "B"})]


@either_kind
@pytest.mark.parametrize("width", [3, 100_000])
async def test_results_own_their_memory_although_fn_reuses_its_buffer(kind, width):
    buffer = np.empty((4, width))
    fn = kind(lambda batch: np.multiply(batch, 2, out=buffer))
    results = await answers(fn, [np.full(width, i) for i in range(40)], max_batch_size=4)
    assert all(r.base is None and (r == 2 * i).all() for i, r in enumerate(results))


@pytest.mark.full
async def test_tensors_come_back_as_tensors_with_their_own_storage():
    import torch

    model = torch.nn.Linear(3, 2)
    samples = list(torch.rand(4, 3))
    for sample, result in zip(samples, await answers(model, samples), strict=True):
        torch.testing.assert_close(result, model(sample))
        assert result.untyped_storage().nbytes() == result.nbytes
    best = await answers(lambda batch: batch.topk(1), samples)
    assert [row.indices.item() for row in best] == [sample.argmax() for sample in samples]


@pytest.mark.parametrize("container", [list, lambda rows: np.fromiter(rows, object)])
async def test_rows_that_are_objects_are_copied_although_fn_reuses_them(container):
    buffers = [np.empty(3), np.empty(3)]

    def fn(batch):
        return container(map(np.negative, batch, buffers))

    results = await answers(fn, [np.full(3, i) for i in range(6)], max_batch_size=2)
    assert [result[0] for result in results] == [-i for i in range(6)]


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
@pytest.mark.parametrize("dtype", ["u1", ">f4", "U2", "M8[s]", "O", "i2,f8"])
async def test_fn_gets_what_default_collate_makes(shape, dtype):
    samples = [np.full(shape, i).astype(dtype).T for i in range(3)]
    expected = default_collate(samples)

    def same(batch):
        return [batch.dtype == expected.dtype and np.array_equal(batch, expected)] * 3

    assert await answers(same, samples) == [True] * 3


async def test_masks_and_absent_fields_survive():
    def fn(batch):
        return {"small": np.ma.masked_greater(batch, 2), "attention": None}

    results = await answers(fn, [np.array([1, 3]), np.array([4, 2])])
    assert [result["small"].tolist() for result in results] == [[1, None], [None, 2]]
    assert [result["attention"] for result in results] == [None, None]


@given(st.lists(st.integers(-3, 20), max_size=40), st.integers(1, 16), st.booleans())
def test_only_the_requests_at_fault_fail_and_with_their_own_error(samples, size, plain):
    model = Model()
    fn = model.plain if plain else model.awaited
    results = asyncio.run(answers(fn, samples, max_batch_size=size))
    for sample, result in zip(samples, results, strict=True):
        assert str(result) == (f"negative: {sample}" if sample < 0 else str(2 * sample))


async def test_one_bad_request_costs_a_logarithmic_number_of_calls(fn, model):
    await answers(fn, [*range(31), -1])
    assert len(model.batches) == 1 + 2 * 5


async def test_without_isolation_fn_is_called_once_and_the_batch_fails(fn, model):
    results = await answers(fn, [1, -1, 2], isolate_errors=False)
    assert list(map(type, results)) == [ArithmeticError] * 3
    assert len(model.batches) == 1


@either_kind
@pytest.mark.parametrize("isolate_errors", [True, False])
async def test_a_failure_in_collating_fails_alone(kind, isolate_errors):
    collate = kind(lambda samples: np.array([int(sample) for sample in samples]))
    one, bad, three = await answers(
        abs, ["1", "two", "3"], collate_fn=collate, isolate_errors=isolate_errors
    )
    assert (one, type(bad), three) == (1, ValueError, 3)


async def test_a_custom_collate_fn_gets_unlike_samples_together():
    def fn(batch):
        padded, lengths = batch
        return lengths, [padded.shape] * len(padded)

    results = await answers(fn, [np.ones(1), np.ones(3)], collate_fn=pad_collate)
    assert results == [(1, (2, 3)), (3, (2, 3))]


@either_kind
@pytest.mark.parametrize(
    "wrong",
    [lambda b: b[:-1], lambda b: b[:1], lambda b: [0, 0], lambda b: (b, b[1:]), lambda b: None],
)
async def test_an_output_of_the_wrong_length_is_an_error_for_all(kind, wrong):
    for result in await answers(kind(wrong), range(5)):
        assert "cannot split output" in str(result)


@either_kind
async def test_a_request_whose_row_fn_drops_fails_alone(kind):
    one, bad, three = await answers(kind(lambda batch: batch[batch > 0]), [1, -2, 3])
    assert (one, type(bad), three) == (1, ValueError, 3)


@pytest.mark.parametrize("step", ["fn", "transform", "collate_fn"])
@pytest.mark.parametrize("error", [StopIteration, asyncio.CancelledError])
@either_kind
async def test_errors_that_asyncio_treats_specially_reach_the_caller(kind, error, step):
    def explode(value):
        raise error

    (result,) = await answers(samples=[1], **{"fn": abs, step: kind(explode)})
    assert isinstance(result, RuntimeError)
    assert isinstance(result.__cause__, error)


@pytest.mark.parametrize("form", ["function", "lambda", "object"])
async def test_calls_of_an_async_fn_never_overlap(form):
    running = []

    async def fn(batch):
        running.append(batch)
        for _ in range(5):
            await asyncio.sleep(0)
            assert len(running) == 1
        return running.pop()

    class Callable:
        async def __call__(self, batch):
            return await fn(batch)

    given_fn = {"function": fn, "lambda": lambda batch: fn(batch), "object": Callable()}[form]
    results = await answers(given_fn, range(20), max_batch_size=2, isolate_errors=False)
    assert results == list(range(20))
