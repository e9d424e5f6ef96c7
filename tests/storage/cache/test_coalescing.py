import asyncio
import threading

import pytest

from asyncloader.storage.cache.coalescing import CoalescedCalls


async def test_items_that_come_during_a_call_share_the_next():
    loop, groups = asyncio.get_running_loop(), []
    started, may_return = asyncio.Event(), threading.Event()

    def double(items):
        groups.append(items)
        loop.call_soon_threadsafe(started.set)
        may_return.wait()
        return [item * 2 for item in items]

    calls = CoalescedCalls(double)
    first = calls(1)
    await started.wait()
    given_up, second = calls(2), calls(3)
    await asyncio.sleep(0)
    third = calls(4)
    given_up.cancel()
    may_return.set()
    assert await asyncio.gather(first, second, third) == [2, 6, 8]
    assert await calls(5) == 10
    assert groups == [[1], [2, 3, 4], [5]]


async def test_a_failed_call_does_not_hold_up_the_next():
    calls = CoalescedCalls(lambda items: [1 / item for item in items])
    with pytest.raises(ZeroDivisionError):
        await calls(0)
    assert await calls(2) == 0.5


def test_a_loop_that_closed_in_the_middle_of_a_call_is_let_go():
    may_return = threading.Event()
    calls = CoalescedCalls(lambda items: may_return.wait() and items)

    async def leave_early():
        calls(1).cancel()
        await asyncio.sleep(0)
        return asyncio.get_running_loop()

    async def call():
        return await calls(2)

    first_loop = asyncio.run(leave_early())
    may_return.set()
    assert asyncio.run(call()) == 2
    assert first_loop not in calls._waiting
