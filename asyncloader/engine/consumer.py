"""What an engine knows of the code that asks for its batches."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Literal

from asyncloader.engine.demand_stage import DemandQueue
from asyncloader.runtime import global_generators
from asyncloader.runtime.loop import call_soon, running_loop
from asyncloader.runtime.memory import Allocator
from asyncloader.runtime.tasks import TaskHosts
from asyncloader.runtime.threads import give_up_place_in_pool

if TYPE_CHECKING:
    from asyncloader.engine.draws import DrawWatch

CallPart = Literal["stretch", "plain"]
"""An async call's stretch on the loop may not have left when its plain function enters."""


class Signal:
    """Wakes those who wait for news, on a loop or on a plain thread. It takes no lock.

    Read `count`, look for what you want, and then wait with that count: no news is missed.
    """

    def __init__(self) -> None:
        self.count = 0
        self.waiters: deque[Callable[[], object]] = deque()

    def set(self) -> None:
        self.count += 1
        if not self.waiters:
            return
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
        self.inside: set[tuple[object, CallPart]] = set()
        """The seeded calls that are running at this moment."""
        self.suspended: set[object] = set()
        """The async ones that have begun. Held back, they would time out or keep a connection."""
        self.closing_since: float | None = None
        """Since when the consumer has been waiting for those to finish."""
        self._news = news

    def try_enter(self, call: object, part: CallPart, even_if_closed: bool) -> bool:
        self.inside.add((call, part))
        if self.is_open or even_if_closed or (self.closing_since and call in self.suspended):
            return True
        self.leave(call, part)
        return False

    def leave(self, call: object, part: CallPart) -> None:
        self.inside.discard((call, part))
        if not self.is_open:
            self._news.set()

    def when_open(self, callback: Callable[[], None]) -> None:
        count = self.opened.count
        self.opened.call_after(count - self.is_open, callback)

    def open(self) -> None:
        if not self.is_open:
            self.is_open, self.closing_since = True, None
            self.opened.set()

    def close(self, lets_calls_finish: bool = False) -> bool:
        """Also says whether it is empty."""
        self.is_open = False
        if lets_calls_finish and self.suspended:
            if self.closing_since is None:
                self.closing_since = perf_counter()
                self.opened.set()
            if perf_counter() - self.closing_since < global_generators.PATIENCE:
                return False
            self.suspended.clear()
        self.closing_since = None
        return not self.inside


class Consumer:
    """The loop, the host tasks and the waiting of one epoch's consumer."""

    loop: asyncio.AbstractEventLoop = None  # type: ignore[assignment]
    """Where users' async code belongs. It is set before any work starts."""

    allocator: Allocator | None = None
    """Gives the pinned memory in which it wants its batches."""

    def __init__(self, on_cancelled: Callable[[asyncio.AbstractEventLoop], None]) -> None:
        self.news = Signal()
        self.hosts = TaskHosts(on_cancelled)
        self.gate = Gate(self.news)
        self.demand = DemandQueue(self.news.set)
        self.watches: list[DrawWatch] = []
        """Those of the steps that are on trial, or have been found to draw."""
        self.own_loop: asyncio.AbstractEventLoop | None = None
        """The loop on which its own code runs, under `async for`."""
        self._draws: bool | None = None
        self._left_at = perf_counter()
        self._has_loop_run = False
        self._state_left: global_generators.State | None = None

    def run_plain_code(self, in_this_thread: bool) -> bool:
        """Start what waits for the consumer's call, and say whether it is done already."""
        if self.gate.close():
            self.demand.start(in_this_thread)
            return not self.demand.has_work()
        self.wait_for_steps(open_gate=False)
        return False

    def wait_for_steps(self, open_gate: bool = True) -> None:
        for watch in list(self.watches):
            watch.check_for_stuck_call()
        if open_gate:
            self.gate.open()

    def may_be_held_up(self) -> bool:
        """Whether a call is under way that the consumer does not wait for beyond some time."""
        return bool(self.watches) or self.demand.is_running

    def stop_waiting(self) -> None:
        self.gate.close()
        self.demand.is_wanted = False
        self.news.set()

    def waits_for_running_call(self) -> Iterator[tuple[int, float]]:
        """What a consumer who gives up should still wait for, to leave a seeded call whole."""
        self.gate.close()
        draws = any(watch.draws for watch in self.watches)
        deadline = perf_counter() + global_generators.PATIENCE * (1 if draws else 0.1)
        news = self.news.count
        while self.gate.inside and (seconds := deadline - perf_counter()) > 0:
            yield news, seconds
            news = self.news.count

    def abandon(self) -> None:
        self.gate.is_abandoned = True
        self.stop_waiting()
        self.gate.opened.set()
        self.hosts.keep(False)

    def end_trials(self) -> str:
        """The consumer is getting a batch. Returns the name of a step that draws, if one does."""
        for watch in list(self.watches):
            watch.after_batch()
        drawing = [watch for watch in self.watches if watch.draws]
        if self._draws is not True and any(watch.draws_on_loop for watch in drawing):
            self._state_left = global_generators.under_claim(global_generators.save)
            self._has_loop_run = self.own_loop is None
            if self.own_loop:
                self.own_loop.call_soon(setattr, self, "_has_loop_run", True)
        self._left_at = perf_counter()
        return drawing[0].name if drawing else ""

    def on_result(self) -> None:
        if not self.demand.is_running or self.demand.is_calling_feed:  # else its end is the news
            self.news.set()

    def may_leave(self) -> bool:
        """A batch is ready. Closes the gate, and says whether no seeded call is in the way."""
        on_loop = any(watch.draws_on_loop for watch in self.watches)
        if self.gate.close(lets_calls_finish=on_loop and self.may_be_drawing()):
            return True
        self.wait_for_steps(open_gate=False)
        return False

    def may_be_drawing(self) -> bool:
        """Whether its step may use the global generators while the loader's loop runs."""
        return self._draws is not False

    def has_been_away_long(self) -> bool:
        """If so, its step may be waiting for a call that is being held back."""
        return perf_counter() - self._left_at > global_generators.PATIENCE

    def note_return(self) -> None:
        """Learn whether the step that has just ended drew beside the loop."""
        before, self._state_left = self._state_left, None
        if before and (after := global_generators.under_claim(global_generators.save)):
            self._draws = self._has_loop_run and not before.equals(after)
