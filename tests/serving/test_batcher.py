import asyncio
import contextvars
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import uvloop

from asyncloader.serving import Batcher, Overloaded
from tests.support.serving import outcomes, soak, start_all


async def test_a_lone_request_runs_without_any_timer(fn, model, monkeypatch):
    async with Batcher(fn, timeout=None) as batcher:
        monkeypatch.setattr(asyncio.get_running_loop(), "call_later", None)
        assert await batcher.submit(21) == 42
    assert model.batches == [[21]]


async def test_batches_grow_while_fn_is_busy_and_keep_their_order(fn, model):
    async with Batcher(fn, max_batch_size=4) as batcher:
        tasks = [await model.occupy(batcher)]
        for number in range(1, 11):
            tasks += await start_all(batcher, [number])
        model.gate.set()
        assert await asyncio.gather(*tasks) == list(range(0, 22, 2))
    assert model.batches == [[0], [1, 2, 3, 4], [5, 6, 7, 8], [9, 10]]


async def test_callers_who_come_straight_back_stay_in_one_batch(fn, model):
    async def caller(number):
        for _ in range(5):
            await batcher.submit(number)

    async with Batcher(fn) as batcher:
        await asyncio.gather(*map(caller, range(16)))
    assert list(map(len, model.batches)) == [16] * 5


async def test_max_wait_holds_a_partial_batch_until_it_fills(fn, model):
    async with Batcher(fn, max_batch_size=3, max_wait=100) as batcher:
        tasks = await start_all(batcher, [1]) + await start_all(batcher, [2])
        assert await batcher.submit(3) == 6
        assert await asyncio.gather(*tasks) == [2, 4]
    assert model.batches == [[1, 2, 3]]


async def test_max_wait_runs_out_for_what_a_full_batch_leaves_behind(fn, model):
    async with Batcher(fn, max_batch_size=2, max_wait=0.02) as batcher:
        assert await outcomes(batcher, [1, 2, 3]) == [2, 4, 6]
        assert await batcher.submit(4) == 8
    assert model.batches == [[1, 2], [3], [4]]


async def test_unlike_samples_go_in_separate_batches_and_keep_their_dtype():
    shapes = []

    def fn(batch):
        shapes.append((batch.shape, batch.dtype.name))
        return batch

    samples = [np.ones(2, "u1"), np.ones(3, "u1"), np.ones(2, "f4"), np.zeros(2, "u1"), 1, 1.5]
    async with Batcher(fn, isolate_errors=False) as batcher:
        results = await outcomes(batcher, samples)
    for sample, result in zip(samples, results, strict=True):
        np.testing.assert_array_equal(result, sample, strict=True)
    assert shapes[:3] == [((2, 2), "uint8"), ((1, 3), "uint8"), ((1, 2), "float32")]


async def test_a_rare_shape_is_not_starved_by_full_batches(fn, model):
    async with Batcher(fn, max_batch_size=2) as batcher:
        tasks = [await model.occupy(batcher), *await start_all(batcher, [0.5, 1, 2, 3, 4])]
        model.gate.set()
        await asyncio.gather(*tasks)
    assert model.batches == [[0], [0.5], [1, 2], [3, 4]]


async def test_transforms_overlap_each_other_and_fn(model):
    together = asyncio.Barrier(4)

    async def transform(value):
        if value:
            await together.wait()
        return value

    async with Batcher(model.plain, transform=transform) as batcher:
        tasks = [await model.occupy(batcher), *await start_all(batcher, [1, 2, 3])]
        await together.wait()
        model.gate.set()
        assert await asyncio.gather(*tasks) == [0, 2, 4, 6]


async def test_plain_functions_run_off_the_loop():
    threads = []

    def note(value):
        threads.append(threading.current_thread())
        return value

    async with Batcher(note, transform=note, collate_fn=note) as batcher:
        assert await batcher.submit("a") == "a"
    assert len(threads) == 3
    assert threading.current_thread() not in threads


async def test_a_failing_transform_fails_alone(fn):
    async with Batcher(fn, transform=int) as batcher:
        one, bad, three = await outcomes(batcher, ["1", "two", "3"])
    assert (one, type(bad), three) == (2, ValueError, 6)


@pytest.mark.parametrize("victim", [1, 3], ids=["made ready", "waiting"])
async def test_a_cancelled_request_never_reaches_fn(fn, model, victim):
    async with Batcher(fn, max_batch_size=2) as batcher:
        tasks = [await model.occupy(batcher), *await start_all(batcher, [1, 2, 3, 4])]
        tasks.pop(victim).cancel()
        await asyncio.sleep(0)
        assert batcher.stats().pending == 4
        model.gate.set()
        others = [number for number in range(5) if number != victim]
        assert await asyncio.gather(*tasks) == [2 * number for number in others]
    assert sorted(number for batch in model.batches for number in batch) == others


async def test_a_cancelled_request_frees_its_sample_while_fn_is_busy(fn, model):
    async with Batcher(fn) as batcher:
        first = await model.occupy(batcher)
        sample = np.ones(3)
        alive = weakref.ref(sample)
        (task,) = await start_all(batcher, [sample])
        task.cancel()
        await asyncio.wait([task])
        del sample, task
        gc.collect()
        assert alive() is None
        model.gate.set()
        await first


async def test_cancelling_during_fn_disturbs_no_one(fn, model):
    model.gate.clear()
    async with Batcher(fn) as batcher:
        leaver, stayer = await start_all(batcher, [1, 2])
        await asyncio.to_thread(model.entered.wait)
        leaver.cancel()
        model.gate.set()
        assert await stayer == 4
    assert model.batches == [[1, 2]]


async def test_cancelling_stops_the_transform(fn):
    stopped = asyncio.Event()

    async def transform(value):
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    async with Batcher(fn, transform=transform) as batcher:
        (task,) = await start_all(batcher, [1])
        task.cancel()
        await stopped.wait()
    assert batcher.stats().cancelled == 1


async def test_overload_is_refused_at_once_and_passes(fn, model):
    async with Batcher(fn, max_pending=3) as batcher:
        tasks = [await model.occupy(batcher), *await start_all(batcher, [1, 2])]
        with pytest.raises(Overloaded, match="max_pending=3") as caught:
            batcher.submit(3).send(None)
        assert type(pickle.loads(pickle.dumps(caught.value))) is Overloaded
        model.gate.set()
        assert await asyncio.gather(*tasks) == [0, 2, 4]
        assert await batcher.submit(3) == 6


@pytest.mark.parametrize("transform", [None, abs])
async def test_leaving_finishes_what_was_accepted_and_leaves_no_task(fn, transform):
    async with Batcher(fn, max_batch_size=4, max_wait=100, transform=transform) as batcher:
        tasks = await start_all(batcher, range(10))
    assert [task.result() for task in tasks] == list(range(0, 20, 2))
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_cancelled_exit_answers_everyone_with_an_error(fn, model):
    batcher = await Batcher(fn).__aenter__()
    tasks = [await model.occupy(batcher), *await start_all(batcher, [1])]
    leaving = asyncio.create_task(batcher.__aexit__(None, None, None))
    await asyncio.sleep(0)
    with pytest.raises(RuntimeError, match="closed"):
        await batcher.submit(2)
    leaving.cancel()
    for task in tasks:
        with pytest.raises(RuntimeError, match="stopped"):
            await task
    model.gate.set()


async def test_a_stuck_fn_times_out_and_the_batcher_goes_on():
    async def fn(batch):
        return batch if batch[0] else await asyncio.Future()

    async with Batcher(fn, timeout=0.3) as batcher:
        with pytest.raises(TimeoutError, match=r"timeout=0\.3"):
            await batcher.submit(0)
        assert await batcher.submit(1) == 1


async def test_a_stuck_fn_is_stopped_although_its_callers_gave_up_early():
    entered, stopped = asyncio.Event(), asyncio.Event()

    async def stuck_once(batch):
        if not entered.is_set():
            entered.set()
            try:
                await asyncio.Event().wait()
            finally:
                stopped.set()
        return batch

    async with Batcher(stuck_once, timeout=0.2) as batcher:
        (impatient,) = await start_all(batcher, [1])
        await entered.wait()
        impatient.cancel()
        await asyncio.wait_for(stopped.wait(), 10)
        assert await batcher.submit(2) == 2


@pytest.mark.parametrize("max_wait", [0, 0.01])
async def test_an_eager_task_factory_changes_nothing(fn, max_wait):
    factory = getattr(asyncio, "eager_task_factory", None)  # new in Python 3.12
    asyncio.get_running_loop().set_task_factory(factory)
    async with Batcher(fn, max_batch_size=4, max_wait=max_wait, timeout=10) as batcher:
        assert await outcomes(batcher, range(11)) == list(range(0, 22, 2))


async def test_a_stuck_thread_holds_up_neither_callers_nor_the_exit(model):
    async with Batcher(model.plain, timeout=0.05) as batcher:
        tasks = [await model.occupy(batcher), *await start_all(batcher, [1])]
    errors = await asyncio.gather(*tasks, return_exceptions=True)
    assert list(map(type, errors)) == [TimeoutError] * 2


async def test_cancelling_the_batchers_task_strands_no_one(model):
    async with Batcher(model.plain) as batcher:
        running, waiting = await model.occupy(batcher), *await start_all(batcher, [1])
        for task in asyncio.all_tasks() - {running, waiting, asyncio.current_task()}:
            task.cancel()
        with pytest.raises(RuntimeError, match="cancelled"):
            await running
        model.gate.set()
        assert await waiting == 2


async def test_fn_does_not_run_in_a_callers_context():
    user = contextvars.ContextVar("user", default="nobody")
    async with Batcher(lambda batch: [user.get()]) as batcher:
        user.set("alice")
        assert await batcher.submit(1) == "nobody"


def test_it_works_only_while_entered_and_again_on_another_loop(fn):
    batcher = Batcher(fn)

    async def use():
        with pytest.raises(RuntimeError, match="async with"):
            await batcher.submit(1)
        async with batcher:
            with pytest.raises(RuntimeError, match="open already"):
                await batcher.__aenter__()
            await batcher.submit(1)
            with pytest.raises(RuntimeError, match="same event loop"):
                await asyncio.to_thread(asyncio.run, batcher.submit(1))
            return await outcomes(batcher, range(100))

    assert asyncio.run(use()) == uvloop.run(use()) == list(range(0, 200, 2))


@pytest.mark.parametrize(
    "option",
    [
        {"max_batch_size": 0},
        {"max_pending": 0},
        {"max_wait": -1},
        {"timeout": 0},
        {"max_wait": None},
        {"transform": 3},
        {"collate_fn": "pad"},
        {"concurrency": 0},
        {"cost": 3},
        {"cost": asyncio.sleep},
        {"on_metric": asyncio.sleep},
        {"max_batch_cost": 100},
        {"max_batch_cost": 0, "cost": len},
    ],
    ids=str,
)
def test_bad_settings_are_named(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        Batcher(abs, **option)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_every_caller_of_an_unruly_crowd_gets_its_own_outcome(run, caplog):
    stats = run(soak(5000))
    gc.collect()
    assert min(stats.failed, stats.cancelled, stats.retries) > 0
    assert stats.pending == 0
    assert not caplog.records
