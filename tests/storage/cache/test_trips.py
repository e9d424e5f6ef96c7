import asyncio
import threading

import pytest

from asyncloader.storage.cache.trips import SharedTrips


async def test_items_that_come_during_a_trip_share_the_next():
    loop, groups = asyncio.get_running_loop(), []
    departed, may_return = asyncio.Event(), threading.Event()

    def double(items):
        groups.append(items)
        loop.call_soon_threadsafe(departed.set)
        may_return.wait()
        return [item * 2 for item in items]

    trips = SharedTrips(double)
    first = trips(1)
    await departed.wait()
    given_up, second = trips(2), trips(3)
    await asyncio.sleep(0)
    third = trips(4)
    given_up.cancel()
    may_return.set()
    assert await asyncio.gather(first, second, third) == [2, 6, 8]
    assert await trips(5) == 10
    assert groups == [[1], [2, 3, 4], [5]]


async def test_a_failed_trip_does_not_hold_up_the_next():
    trips = SharedTrips(lambda items: [1 / item for item in items])
    with pytest.raises(ZeroDivisionError):
        await trips(0)
    assert await trips(2) == 0.5


def test_a_loop_that_closed_in_the_middle_of_a_trip_is_let_go():
    may_return = threading.Event()
    trips = SharedTrips(lambda items: may_return.wait() and items)

    async def leave_early():
        trips(1).cancel()
        await asyncio.sleep(0)
        return asyncio.get_running_loop()

    async def travel():
        return await trips(2)

    first_loop = asyncio.run(leave_early())
    may_return.set()
    assert asyncio.run(travel()) == 2
    assert first_loop not in trips._waiting
