"""The policies under load, all on a virtual clock."""

import asyncio
import contextlib
import contextvars
import math
import pickle
import random

import pytest

from asyncloader.serving import Batcher, Overloaded
from tests.support.serving import outcomes
from tests.support.virtual_time import (
    TimedModel,
    now,
    offer,
    run_virtually,
    under_load,
    with_deadline,
)

any_deadline = pytest.mark.parametrize("kind", ["batcher", "submit", "caller"])


def limited_transform(at_once, seconds, log):
    turns = asyncio.Semaphore(at_once)

    async def transform(value):
        async with turns:
            log.append(value)
            await asyncio.sleep(seconds)
        return value

    return transform


async def warm_up(batcher):
    for size in 1, 4, 1, 4:
        await outcomes(batcher, range(size))


@any_deadline
@pytest.mark.parametrize("load", [1, 1.25, 2, 5])
@pytest.mark.parametrize(
    ("fixed", "each", "deadline"),
    [(0.5, 0, 2.5), (0.01, 0.1, 2.5), (0.15, 0.025, 2.5)],
    ids=["like a GPU", "a full batch outlasts the deadline", "between"],
)
def test_answers_stay_near_capacity(fixed, each, deadline, load, kind):
    model = TimedModel(fixed, each, noise=0.1)
    seconds = 120 / load if each else 45 / load + 6
    rate, _ = run_virtually(under_load(model, load * model.capacity, kind, deadline, seconds))
    assert rate > 0.9 * model.capacity


@any_deadline
@pytest.mark.parametrize(
    ("fixed", "each", "deadline", "load", "share"),
    [
        (0.1, 0, 0.2, 1, 0.88),
        (0.1, 0, 0.16, 2, 0.9),
        (0.1, 0, 0.13, 2, 0.5),  # only 0.6 of a batch arrives in the 0.03 s that one can wait
        (0.03, 0.005, 0.25, 5, 0.9),
    ],
)
def test_a_deadline_of_under_three_calls(fixed, each, deadline, load, share, kind):
    model = TimedModel(fixed, each)
    rate, _ = run_virtually(under_load(model, load * model.capacity, kind, deadline, 3))
    assert rate > share * model.capacity


@any_deadline
def test_half_the_load_is_answered_in_full(kind):
    model = TimedModel(0.03, 0.005, noise=0.2)
    _, stats = run_virtually(under_load(model, model.capacity / 2, kind))
    assert (stats.overloaded, stats.failed, stats.cancelled) == (0, 0, 0)


@any_deadline
def test_a_transform_that_is_the_bottleneck_works_only_on_what_is_answered(kind):
    log = []
    transform = limited_transform(2, 0.05, log)
    rate, _ = run_virtually(under_load(TimedModel(0.01), 200, kind, transform=transform))
    assert rate > 0.9 * 40
    assert sum(number > 400 for number in log) < 1.2 * 40 * 4  # in the last 4 of 6 seconds


@any_deadline
def test_a_slow_transform_that_overlaps_is_not_taken_for_a_queue(kind):
    model, log = TimedModel(0.2), []
    transform = limited_transform(10_000, 0.3, log)
    rate, _ = run_virtually(under_load(model, 320, kind, 1, 9, transform=transform))
    assert rate > 0.9 * model.capacity


@any_deadline
def test_several_calls_in_flight_hold_under_overload(kind):
    model = TimedModel(1.0, noise=0.1)
    load = under_load(model, 8 * model.capacity, kind, 3, 24, concurrency=4, max_pending=4096)
    assert run_virtually(load)[0] > 0.9 * 4 * model.capacity


@any_deadline
def test_the_diagnosis_under_overload_asks_for_no_longer_queue_or_batch(kind):
    for options in {}, {"max_pending": 100}:
        _, stats = run_virtually(under_load(TimedModel(0.2), 400, kind, 0.6, 3, **options))
        assert "More requests arrive" in stats.diagnosis


def test_callers_whose_patience_varies_keep_the_model_busy():
    model, rng = TimedModel(0.2), random.Random(0)

    async def main():
        async with Batcher(model) as batcher:
            return await offer(
                lambda number: asyncio.wait_for(batcher.submit(number), rng.uniform(0.6, 1.4)),
                3 * model.capacity,
                9,
            )

    assert run_virtually(main()) > 0.9 * model.capacity


def test_a_patient_caller_among_impatient_ones_is_neither_refused_nor_starved():
    waits = []

    async def main():
        async def ask(number):
            if number % 20:
                return await asyncio.wait_for(batcher.submit(number), 1)
            start = now()
            waits.append(math.inf)
            place = len(waits) - 1
            await batcher.submit(number)
            waits[place] = now() - start
            return number

        async with Batcher(TimedModel(0.2)) as batcher:
            await offer(ask, 480, 6)

    run_virtually(main())
    assert len(waits) > 100
    assert max(waits) < 3


def test_a_held_request_is_transformed_in_its_own_callers_context():
    user = contextvars.ContextVar("user")

    async def transform(number):
        return user.get()

    async def main():
        async def ask(number):
            user.set(number)
            return await asyncio.wait_for(batcher.submit(number), 1 if number % 5 else 100)

        async with Batcher(TimedModel(0.2), transform=transform) as batcher:
            return await offer(ask, 400, 3)

    assert run_virtually(main()) > 0


def test_what_cannot_be_in_time_is_refused_at_once_and_the_rest_is_answered():
    model = TimedModel(1)

    async def main():
        async def timed(number):
            start = now()
            try:
                return await batcher.submit(number)
            except Overloaded as error:
                assert now() - start < 1e-6
                return error

        async with Batcher(model, max_batch_size=4, timeout=3.9) as batcher:
            await warm_up(batcher)
            return await asyncio.gather(*map(timed, range(20))), batcher.stats()

    results, stats = run_virtually(main())
    assert results[:12] == list(range(12))
    assert (stats.overloaded, stats.late, stats.failed) == (8, 8, 0)
    error = pickle.loads(pickle.dumps(results[12]))
    assert isinstance(error, TimeoutError)
    assert "about 4 s, which is too long for timeout=3.9 s" in str(error)


def test_a_burst_without_deadlines_is_answered_in_order_after_a_stray_cancellation():
    model = TimedModel(0.01, 0.001)

    async def main():
        async with Batcher(model) as batcher:
            await warm_up(batcher)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(batcher.submit(0), 0.005)
            await asyncio.sleep(1)
            model.batches.clear()
            return await outcomes(batcher, range(1000))

    assert run_virtually(main()) == list(range(1000))
    assert len(model.batches) <= 1000 / 32 + 3


def test_a_burst_after_lone_requests_is_not_refused():
    async def main():
        async with Batcher(TimedModel(0.1), timeout=0.5) as batcher:
            for _ in range(5):
                await batcher.submit(0)
            return await outcomes(batcher, range(64))

    assert run_virtually(main()) == list(range(64))


@any_deadline
@pytest.mark.parametrize("size", [1, 2, 3, 32])
@pytest.mark.parametrize(("fixed", "each"), [(0.9, 0), (0.01, 0.1)])
def test_overload_after_batches_of_one_size_finds_the_right_size(fixed, each, size, kind):
    model = TimedModel(fixed, each)

    async def main():
        async with Batcher(model, timeout=2 if kind == "batcher" else None) as batcher:
            for _ in range(3):
                await outcomes(batcher, range(size))
            return await offer(with_deadline(batcher, kind, 2), 2 * model.capacity, 24)

    assert run_virtually(main()) > 0.9 * model.capacity


@pytest.mark.parametrize("slow_calls", [1, 8], ids=["a warm-up", "a slow spell"])
def test_slow_calls_of_the_past_refuse_no_one(slow_calls):
    model = TimedModel(20)

    async def main():
        async with Batcher(model) as batcher:
            for _ in range(slow_calls):
                await batcher.submit(0)
            model.fixed = 0.1
            return await asyncio.gather(*(batcher.submit(n, timeout=1) for n in range(100)))

    assert run_virtually(main()) == list(range(100))


@any_deadline
def test_it_follows_a_model_that_slows_down(kind):
    model = TimedModel(0, 0.01)

    async def main():
        asyncio.get_running_loop().call_later(2, setattr, model, "each", 0.04)
        return await under_load(model, 100, kind, seconds=15)

    assert run_virtually(main())[0] > 0.9 * 25


@pytest.mark.parametrize(("own", "ends"), [(1, 1), (5, 5), (None, 3)])
def test_a_requests_own_timeout_takes_the_place_of_the_batchers(own, ends):
    async def main():
        async with Batcher(TimedModel(100), timeout=3) as batcher:
            start = now()
            with pytest.raises(TimeoutError, match=f"timeout={ends} s"):
                await batcher.submit(1, timeout=own)
            return now() - start

    assert run_virtually(main()) == pytest.approx(ends)


def test_timeouts_at_their_limits():
    async def main():
        async with Batcher(TimedModel(10), timeout=3) as batcher:
            assert await batcher.submit(1, timeout=math.inf) == 1
            for spent in 0, -0.1:
                with pytest.raises(TimeoutError, match="no time"):
                    await batcher.submit(1, timeout=spent)
            for bad in math.nan, "1":
                with pytest.raises(ValueError, match="timeout must be"):
                    await batcher.submit(1, timeout=bad)
            assert batcher.stats().pending == 0

    run_virtually(main())


def test_max_wait_gives_way_to_a_short_timeout():
    async def main():
        async with Batcher(TimedModel(0.1), max_wait=60) as batcher:
            patient = asyncio.create_task(batcher.submit(1))
            await asyncio.sleep(1)
            return await batcher.submit(2, timeout=1), await patient

    assert run_virtually(main()) == (2, 1)


@pytest.mark.parametrize("seed", range(60))
def test_each_request_ends_once_with_its_own_outcome_and_none_is_starved(seed):
    rng = random.Random(seed)
    options = {
        "max_batch_size": rng.choice([1, 4, 32]),
        "max_wait": rng.choice([0, 0, 0.05]),
        "concurrency": rng.choice([1, 1, 3]),
        "timeout": rng.choice([None, 300]),
        "transform": rng.choice([None, limited_transform(3, 0.004, [])]),
        **rng.choice([{}, {"cost": lambda sample: sample["cost"], "max_batch_cost": 100}]),
    }
    model, reported = TimedModel(rng.choice([0.001, 0.05]), rng.choice([0, 0.004]), 0.5), []

    async def fn(samples):
        assert len(samples) <= options["max_batch_size"]
        if "cost" in options and len(samples) > 1:
            assert len(samples) * max(sample["cost"] for sample in samples) <= 100
        numbers = [sample.pop("number") for sample in await model(samples)]
        if bad := [number for number in numbers if number % 17 == 0]:
            raise ValueError(bad[0])
        return numbers

    async def ask(batcher, number):
        await asyncio.sleep(rng.choice([0, 1, rng.uniform(0, 2)]))
        sample = {"number": number, "cost": rng.choice([0, 3, 4, 5, 5, 5, 40, 150])}
        own, callers = rng.choice([(None, None), (rng.random(), None), (None, rng.random())])
        try:
            async with asyncio.timeout(callers):
                outcome = await batcher.submit(sample, timeout=own)
        except ValueError as error:
            outcome = "bad", *error.args
        except TimeoutError:
            outcome = "late"
        expected = number if number % 17 else ("bad", number)
        assert outcome == expected or (outcome == "late" and (own or callers))

    async def main():
        async with Batcher(
            fn, collate_fn=list, on_metric=lambda name, _: reported.append(name), **options
        ) as batcher:
            await asyncio.gather(*(ask(batcher, number) for number in range(200)))
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return batcher.stats()

    stats = run_virtually(main())
    ends = {
        name: reported.count(name) for name in ("answered", "failed", "cancelled", "overloaded")
    }
    assert ends == {name: getattr(stats, name) for name in ends}
    assert (sum(ends.values()), stats.pending) == (200, 0)
    assert model.most_running <= options["concurrency"]
