"""Blocking calls that cost little more for a hundred items than for one."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from asyncloader.runtime.loop import call_soon, unless_done
from asyncloader.runtime.threads import blocking_pool

T = TypeVar("T")
R = TypeVar("R")


class CoalescedCalls(Generic[T, R]):
    """Calls `function` on a thread. Items that come meanwhile go together in the next call.

    `function` gives a result for each item.
    """

    def __init__(self, function: Callable[[Sequence[T]], Sequence[R]]) -> None:
        self._function = function
        # A loop is here for as long as it has a call under way.
        self._waiting: dict[asyncio.AbstractEventLoop, dict[asyncio.Future[R], T]] = {}

    def __call__(self, item: T) -> "asyncio.Future[R]":
        loop = asyncio.get_running_loop()
        if loop not in self._waiting:
            for other in list(self._waiting):
                if other.is_closed():  # in the middle of a call
                    self._waiting.pop(other, None)
            self._waiting[loop] = {}
            loop.call_soon(self._start_call, loop, context=contextvars.Context())
        future = loop.create_future()
        self._waiting[loop][future] = item
        return future

    def _start_call(self, loop: asyncio.AbstractEventLoop) -> None:
        if not (group := self._waiting.pop(loop)):
            return
        self._waiting[loop] = {}

        def call() -> None:
            try:
                call_soon(loop, deliver, self._function(list(group.values())), False)
            except Exception as error:
                call_soon(loop, deliver, [error] * len(group), True)

        def deliver(outcomes: Sequence[Any], failed: bool) -> None:
            self._start_call(loop)
            for future, outcome in zip(group, outcomes, strict=True):
                unless_done(future, future.set_exception if failed else future.set_result, outcome)

        blocking_pool.submit(call)
