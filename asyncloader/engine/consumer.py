"""What an engine knows of the code that asks for its batches."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from asyncloader.engine.demand_stage import DemandQueue
from asyncloader.runtime import global_generators
from asyncloader.runtime.loop import call_soon, running_loop
from asyncloader.runtime.tasks import TaskHosts
from asyncloader.runtime.threads import give_up_place_in_pool


class Signal:
    """Wakes those who wait for news, on a loop or on a plain thread. It takes no lock.

    Read `count`, look for what you want, and then wait with that count: no news is missed.
    """

    def __init__(self) -> None:
        self.count = 0
        self.waiters: deque[Callable[[], object]] = deque()

    def set(self) -> None:
        self.count += 1
        for _ in range(len(self.waiters)):
            try:
                wake = self.waiters.popleft()
            except IndexError:
                return
            wake()

    def call_after(self, count: int, callback: Callable[[], object]) -> None:
        self.waiters.append(callback)
        if count != self.count:
            self.set()

    def wait_blocking(self, count: int, seconds: float) -> None:
        give_up_place_in_pool()
        lock = threading.Lock()
        lock.acquire()
        self.call_after(count, lock.release)
        if not lock.acquire(timeout=seconds):
            self._forget(lock.release)

    async def wait(self, count: int, seconds: float | None) -> None:
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if running_loop() is not loop:
                call_soon(loop, wake)
            elif not woken.done():
                woken.set_result(None)

        self.call_after(count, wake)
        timer = None if seconds is None else loop.call_later(seconds, wake)
        try:
            await woken
        finally:
            self._forget(wake)
            if timer:
                timer.cancel()

    def _forget(self, callback: Callable[[], object]) -> None:
        if self.waiters:
            try:
                self.waiters.remove(callback)
            except (ValueError, IndexError, RuntimeError):  # another thread is waking them
                return


class Gate:
    """Open while the consumer waits. It then lets the consumer go only once no call is inside.

    It takes no lock: a call enters and then looks, and the consumer closes and then looks.
    """

    def __init__(self, news: Signal) -> None:
        self.is_open = False
        self.is_abandoned = False
        """The consumer has left, for now or for good."""
        self.opened = Signal()
        self.watches: list[Any] = []
        """The `DrawWatch` of each step that is on trial or has been found to draw."""
        self._news = news
        self.inside: set[object] = set()

    def try_enter(self, call: object, even_if_closed: bool = False) -> bool:
        self.inside.add(call)
        if self.is_open or even_if_closed:
            return True
        self.leave(call)
        return False

    def leave(self, call: object) -> None:
        self.inside.discard(call)
        if not self.is_open:
            self._news.set()

    def when_open(self, callback: Callable[[], None]) -> None:
        count = self.opened.count
        self.opened.call_after(count - self.is_open, callback)

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self.opened.set()

    def close(self) -> bool:
        """Also says whether it is empty."""
        self.is_open = False
        return not self.inside


class Consumer:
    """The loop, the host tasks and the waiting of one epoch's consumer."""

    loop: asyncio.AbstractEventLoop = None  # type: ignore[assignment]
    """Where users' async code belongs. It is set before any work starts."""

    def __init__(self, on_cancelled: Callable[[asyncio.AbstractEventLoop], None]) -> None:
        self.news = Signal()
        self.hosts = TaskHosts(on_cancelled)
        self.gate = Gate(self.news)
        self.demand = DemandQueue(self.news.set)
        self.own_loop: asyncio.AbstractEventLoop | None = None
        """The loop on which its own code runs, under `async for`."""
        self._draws: bool | None = None
        self._left_at = 0.0
        self._state_left: global_generators.State | None = None

    def run_plain_code(self, in_this_thread: bool) -> bool:
        """Start what waits for the consumer's call, and say whether it is done already."""
        if self.gate.close():  # it must not meet generators that are seeded for a sample
            self.demand.start(in_this_thread)
            return not self.demand.has_work()
        self.wait_for_steps(open_gate=False)
        return False

    def wait_for_steps(self, open_gate: bool = True) -> None:
        for watch in list(self.gate.watches):
            watch.check_for_stuck_call()
        if open_gate:
            self.gate.open()

    def may_be_held_up(self) -> bool:
        """Whether a call is under way that the consumer does not wait for beyond some time."""
        return bool(self.gate.watches) or self.demand.is_running

    def stop_waiting(self) -> None:
        self.gate.close()
        self.demand.is_wanted = False
        self.news.set()

    def abandon(self) -> None:
        self.gate.is_abandoned = True
        self.stop_waiting()
        self.gate.opened.set()
        self.hosts.keep(False)

    def end_trials(self) -> str:
        """The consumer is getting a batch. Returns the name of a step that draws, if one does."""
        for watch in list(self.gate.watches):
            watch.after_batch()
        drawing = [watch for watch in self.gate.watches if watch.draws]
        if self.own_loop and any(watch.draws_on_loop for watch in drawing):
            self._left_at, self._state_left = perf_counter(), global_generators.save()
        return drawing[0].name if drawing else ""

    def on_result(self) -> None:
        if not self.demand.is_running or self.demand.is_drawing:  # else its end is the news
            self.news.set()

    def shares_generators_with(self, loop: asyncio.AbstractEventLoop | None) -> bool:
        """Whether async code on `loop` would be in the way of the consumer's draws just now.

        On the consumer's own loop, only a step that it runs on a thread can be. Such code is held
        back only briefly, since it may hold a connection that the consumer is waiting for.
        """
        if loop is not self.own_loop or self.demand.is_running:
            return True
        lately = perf_counter() - self._left_at < global_generators.PATIENCE
        return lately and self._draws is not False

    def note_return(self) -> None:
        if state := self._state_left:
            self._draws = self._draws or not state.equals(global_generators.save())
            self._left_at, self._state_left = 0.0, None
