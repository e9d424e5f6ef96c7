"""The bound on the bytes that one reader's large reads hold in memory."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar, TypeVarTuple

from asyncloader.runtime.loop import unless_done
from asyncloader.runtime.sample import wait_for_consumer

T = TypeVar("T")
Args = TypeVarTuple("Args")

MOST_BYTES_IN_FLIGHT = 256 << 20

SMALL_READ = 512 << 10
"""Reads up to this size are not counted, so they never wait and cost no bookkeeping."""


class ByteBudget:
    """Grants room in order of asking. The oldest read always gets all that it needs.

    It belongs to the background loop.
    """

    def __init__(self) -> None:
        self.limit = MOST_BYTES_IN_FLIGHT
        self.used = 0
        self.reservations: dict[Reservation, None] = {}  # oldest first

    async def run(self, read: "Callable[[*Args, Reservation], Awaitable[T]]", *args: *Args) -> T:
        """Await `read(*args, reservation)`, and give back what it reserved."""
        reservation = Reservation(self)
        try:
            result = await read(*args, reservation)
            if reservation.size and (wait := wait_for_consumer.get()):
                await wait()
            return result
        finally:
            if reservation.wanted:
                reservation.release()

    def grant(self) -> None:
        for position, reservation in enumerate(self.reservations):
            if more := reservation.wanted - reservation.size:
                if position and self.used + more > self.limit:
                    return
                self.used += more
                reservation.size += more
                on_granted, reservation.on_granted = reservation.on_granted, None
                if on_granted:
                    asyncio.get_running_loop().call_soon(on_granted)


class Reservation:
    """One read's share of a budget."""

    __slots__ = ("budget", "on_granted", "size", "wanted")

    def __init__(self, budget: ByteBudget) -> None:
        self.budget = budget
        self.size = self.wanted = 0
        self.on_granted: Callable[[], object] | None = None

    def try_grow(self, size: int, on_granted: Callable[[], object]) -> bool:
        """Whether the read may hold `size` bytes now. If not, `on_granted` tells it when."""
        if size > self.wanted:
            self.wanted = size
            self.budget.reservations.setdefault(self)
            self.budget.grant()
        if size > self.size:
            self.on_granted = on_granted
        return size <= self.size

    async def grow(self, size: int) -> None:
        """Wait until the read may hold `size` bytes."""
        if size > SMALL_READ:
            granted = asyncio.get_running_loop().create_future()
            if not self.try_grow(size, lambda: unless_done(granted, granted.set_result, None)):
                await granted

    def release(self) -> None:
        self.budget.reservations.pop(self, None)
        self.budget.used -= self.size
        self.size = self.wanted = 0
        self.on_granted = None
        self.budget.grant()
