import asyncio
import dataclasses
import threading

import pytest

from asyncloader.runtime.timing import Percentiles
from asyncloader.serving import Batcher
from tests.support.serving import outcomes
from tests.support.virtual_time import TimedModel, run_virtually


async def test_stats_count_what_happened_and_are_frozen(fn):
    async with Batcher(fn, max_pending=4) as batcher:
        before = batcher.stats()
        await outcomes(batcher, [1, 2, 3, -4, 5])
    stats = batcher.stats()
    assert (stats.answered, stats.failed, stats.overloaded, stats.pending) == (3, 1, 1, 0)
    assert (stats.batches, stats.retries, stats.mean_batch_size) == (5, 4, 2)
    assert min(stats.fn.p50, stats.wait.p99, stats.collate.p90, stats.busy) > 0
    assert "reject them in the transform" in stats.diagnosis
    assert str(stats).splitlines()[-1] == stats.diagnosis
    assert "not finished a batch" in str(before)
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.answered = 0


@pytest.mark.parametrize(
    ("step", "advice"), [("fn", "raise max_batch_size"), ("transform", "transform is the")]
)
def test_a_slow_step_is_found(step, advice):
    async def slow(value):
        await asyncio.sleep(0.02)
        return value

    async def main():
        async with Batcher(**{"fn": TimedModel(1e-4), step: slow}, max_batch_size=2) as batcher:
            await outcomes(batcher, range(24))
        return batcher.stats()

    assert advice in run_virtually(main()).diagnosis


def ms(value):
    return Percentiles(*[value / 1000] * 4)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({}, "keeps up"),
        ({"fn": ms(0.01), "wait": ms(0.2)}, "keeps up"),
        ({"wait": ms(40), "mean_batch_size": 32}, "raise max_batch_size"),
        ({"wait": ms(40)}, "one shape and dtype"),
        ({"transform": ms(30)}, "transform is the bottleneck"),
        ({"collate": ms(8)}, "Collating"),
        ({"wait": ms(51), "max_wait": 0.05}, "lower max_wait"),
        ({"overloaded": 9}, "raise max_pending"),
        ({"overloaded": 9, "busy": 0.99}, "More requests arrive"),
        ({"wait": ms(40), "mean_batch_size": 32, "late": 9}, "More requests arrive"),
        ({"wait": ms(40), "mean_batch_size": 32, "cancelled": 9}, "More requests arrive"),
        ({"retries": 80, "failed": 400}, "may be down"),
    ],
)
def test_the_diagnosis_names_the_bottleneck(changes, advice):
    healthy = dataclasses.replace(
        Batcher(abs).stats(), batches=100, mean_batch_size=4, fn=ms(5), wait=ms(2), collate=ms(0.1)
    )
    assert advice in dataclasses.replace(healthy, **changes).diagnosis


async def test_the_hook_gets_every_measurement_on_the_loops_thread(fn):
    seen, threads = {}, set()

    def note(name, value):
        seen.setdefault(name, []).append(value)
        threads.add(threading.current_thread())

    async def transform(value):
        return value

    async with Batcher(fn, transform=transform, max_pending=2, on_metric=note) as batcher:
        await outcomes(batcher, [1, -2, 3])
    assert (seen.pop("batch_size"), seen.pop("retry_size")) == ([2, 1, 1], [1, 1])
    requests = {"answered": 1, "failed": 1, "overloaded": 1, "transform": 2}
    counts = {name: len(seconds) for name, seconds in seen.items()}
    assert counts == requests | {"collate": 3, "wait": 3, "fn": 3}
    assert threads == {threading.current_thread()}


async def test_a_failing_hook_is_logged_once_and_costs_no_answer(fn, caplog):
    async with Batcher(fn, on_metric=lambda name, value: 1 / 0) as batcher:
        assert await outcomes(batcher, [1, 2]) == [2, 4]
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
