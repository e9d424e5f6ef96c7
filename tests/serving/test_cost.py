import asyncio
import functools
import math
import random

import numpy as np
import pytest

from asyncloader.serving import Batcher
from tests.support.serving import outcomes
from tests.support.virtual_time import TimedModel, now, offer, run_virtually


def lengths_of_batches(lengths, **options):
    model, texts = TimedModel(0.01), ["x" * length for length in lengths]

    async def main():
        async with Batcher(model, collate_fn=list, cost=len, **options) as batcher:
            return await outcomes(batcher, texts)

    assert run_virtually(main()) == texts
    return [list(map(len, batch)) for batch in model.batches]


def test_like_costs_share_a_batch_and_the_oldest_goes_first():
    batches = lengths_of_batches([15, 200, 16, 17, 0, 256, 14, 0])
    assert batches == [[15, 16, 17, 14], [200, 256], [0, 0]]


def test_the_padded_size_is_bounded_and_a_request_above_it_runs_alone():
    batches = lengths_of_batches([10, 10, 12, 10, 99, 99, 10], max_batch_cost=40)
    assert batches == [[10, 10, 12], [10, 10], [99], [99]]


@pytest.mark.parametrize("seed", range(10))
def test_little_of_any_batch_is_padding(seed):
    rng = random.Random(seed)
    lengths = [int(rng.lognormvariate(3, 1)) for _ in range(300)]
    batches = lengths_of_batches(lengths, max_batch_cost=512)
    for batch in batches:
        assert max(batch) <= 1.5 * min(batch)
        assert len(batch) == 1 or len(batch) * max(batch) <= 512
    assert len(batches) < 60


async def test_default_collate_still_gets_one_shape_and_cost_sees_the_transformed_sample():
    async with Batcher(np.negative, transform=np.ones, cost=np.size, max_batch_cost=24) as batcher:
        results = await outcomes(batcher, [(2, 3), (3, 2)] * 5)
    assert [result.shape for result in results] == [(2, 3), (3, 2)] * 5
    assert batcher.stats().retries == 0


def test_a_rare_long_request_is_not_starved_by_a_stream_of_short_ones():
    model = TimedModel(0.2)

    async def main():
        async with Batcher(model, cost=lambda number: 500 if number < 0 else 10) as batcher:
            stream = asyncio.create_task(offer(batcher.submit, model.capacity, 10))
            await asyncio.sleep(2)
            start, ahead = now(), batcher.stats().pending
            await batcher.submit(-1)
            assert now() - start <= 0.2 * (ahead / 32 + 3)
            await stream

    run_virtually(main())


@pytest.mark.parametrize("bad", [-1, math.nan, math.inf, "3", None])
async def test_a_bad_cost_fails_its_request_alone(bad):
    async with Batcher(list, collate_fn=list, cost=lambda sample: sample) as batcher:
        one, error, two = await outcomes(batcher, [1, bad, np.int64(2)])
    assert (one, two) == (1, 2)
    assert str(error) == f"cost must return a number that is 0 or more, not {bad!r}"


@pytest.mark.full
async def test_a_tokenizers_output_goes_straight_into_the_model():
    import torch

    from tests.support.docs_serving import tiny_model, tiny_tokenizer

    tokenizer, model = tiny_tokenizer(), tiny_model()
    texts = ["a cat", "a dog sat", "the cat sat on a mat " * 5, "dog", "the dog sat on"]
    async with Batcher(
        lambda batch: model(**batch),
        transform=tokenizer,
        collate_fn=functools.partial(tokenizer.pad, return_tensors="pt"),
        cost=lambda sample: len(sample["input_ids"]),
        max_batch_cost=64,
    ) as batcher:
        results = await asyncio.gather(*map(batcher.submit, texts))
    for text, result in zip(texts, results, strict=True):
        alone = model(**tokenizer(text, return_tensors="pt"))
        torch.testing.assert_close(result.pooler_output, alone.pooler_output[0])
