"""Holding open the datasets that are async context managers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from typing import Any

from asyncloader.runtime.loop import call_soon, start_task
from asyncloader.runtime.threads import raisable

_entries: dict[tuple[asyncio.AbstractEventLoop, int], "_Entry"] = {}


class Hold:
    """Keeps datasets entered on `loop` until it is released. All of it works from any thread."""

    def __init__(self, datasets: Sequence[Any], loop: asyncio.AbstractEventLoop) -> None:
        self.entered: Future[None] = unstoppable_future()
        self.exited: Future[None] = unstoppable_future()
        self._loop = loop
        self._datasets = datasets
        self._task: asyncio.Task[None] | None = None
        self._released = False
        call_soon(loop, self._start)

    def release(self) -> None:
        call_soon(self._loop, self._cancel)

    async def aclose(self) -> None:
        """Release, wait for the exit, and raise what it raised."""
        self.release()
        if not self._loop.is_closed():
            await asyncio.wrap_future(self.exited)

    def _start(self) -> None:
        self._task = start_task(self._hold(), "context")
        self._task.add_done_callback(self._ended)

    def _cancel(self) -> None:
        if self._task and not self._released:
            self._released = True
            self._task.cancel()

    async def _hold(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            for dataset in self._datasets:
                await stack.enter_async_context(_shared_entry(dataset))
            self.entered.set_result(None)
            await self._loop.create_future()

    def _ended(self, task: "asyncio.Task[None]") -> None:
        error = None if task.cancelled() else task.exception()
        if not self.entered.done():
            self.entered.set_exception(error or RuntimeError("entering the dataset was cancelled"))
            self.exited.set_result(None)
        elif error:
            self.exited.set_exception(error)
        else:
            self.exited.set_result(None)


class _Entry:
    """One `async with dataset`, in a task of its own, for all who need it meanwhile."""

    def __init__(self, dataset: Any) -> None:
        self.users = 0
        self.entered = asyncio.Event()
        self.unused = asyncio.Event()
        self.error: BaseException | None = None
        self.inside = False
        self.task = start_task(self._run(dataset), "context")
        self.task.add_done_callback(lambda _: self.entered.set())

    async def _run(self, dataset: Any) -> None:
        try:
            async with dataset:
                self.inside = True
                self.entered.set()
                with contextlib.suppress(asyncio.CancelledError):
                    await self.unused.wait()
        except BaseException as error:
            self.error = raisable(error)


@contextlib.asynccontextmanager
async def _shared_entry(dataset: Any) -> AsyncIterator[None]:
    # Overlapping iterations share one entry; otherwise the older's exit would close the newer's.
    key = asyncio.get_running_loop(), id(dataset)
    while key in _entries and _entries[key].unused.is_set():
        await asyncio.wait([_entries[key].task])
    if key not in _entries:
        _entries[key] = _Entry(dataset)
        _entries[key].task.add_done_callback(lambda _: _entries.pop(key))
    entry = _entries[key]
    entry.users += 1
    try:
        await entry.entered.wait()
        if entry.error:
            raise entry.error
        yield
    finally:
        entry.users -= 1
        if not entry.users:
            entry.unused.set()
            if not entry.inside:
                entry.task.cancel()
            await asyncio.wait([entry.task])
            if entry.inside and entry.error:
                raise entry.error


def unstoppable_future() -> "Future[None]":
    """A future that a waiter who gives up does not cancel."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future
