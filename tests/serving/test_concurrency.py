import asyncio
import threading

import pytest

from asyncloader.serving import Batcher
from tests.support.serving import outcomes, start_all
from tests.support.virtual_time import TimedModel, now, run_virtually


@pytest.mark.parametrize("callers", [128, 300])
def test_four_calls_in_flight_are_four_times_as_quick(callers):
    async def seconds(concurrency):
        async def caller(number):
            for _ in range(4):
                assert await batcher.submit(number) == number

        model, start = TimedModel(0.1), now()
        async with Batcher(model, concurrency=concurrency) as batcher:
            await asyncio.gather(*map(caller, range(callers)))
        assert model.most_running == concurrency
        assert 0.9 < batcher.stats().busy <= 1
        return now() - start

    assert run_virtually(seconds(1)) > 3.6 * run_virtually(seconds(4))


def test_a_slow_call_holds_up_no_later_request():
    async def fn(batch):
        await asyncio.sleep(batch[0])
        return batch

    async def main():
        async with Batcher(fn, concurrency=2) as batcher:
            (slow,) = await start_all(batcher, [100])
            assert [await batcher.submit(1) for _ in range(5)] == [1] * 5
            assert not slow.done()

    run_virtually(main())


async def test_plain_calls_overlap_on_as_many_threads_which_end_with_the_batcher():
    together, threads = threading.Barrier(3, timeout=60), set()

    def fn(batch):
        threads.add(threading.current_thread())
        together.wait()
        return batch

    async with Batcher(fn, max_batch_size=2, concurrency=3) as batcher:
        assert await outcomes(batcher, range(24)) == list(range(24))
    assert len(threads) == 3
    for thread in threads:
        await asyncio.to_thread(thread.join)


async def test_a_lambda_around_an_async_function_overlaps_too():
    together = asyncio.Barrier(2)

    async def fn(batch):
        await together.wait()
        return batch

    async with Batcher(lambda batch: fn(batch), max_batch_size=1, concurrency=2) as batcher:
        assert await outcomes(batcher, range(6)) == list(range(6))
