"""Entering a dataset once for all the iterations that overlap."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import anyio

from asyncloader.runtime.loop import start_task
from asyncloader.runtime.threads import raisable

_entries: dict[tuple[asyncio.AbstractEventLoop, int], "_Entry"] = {}


class _Entry:
    """One `async with dataset`. It has a task of its own, since it may outlive its first user."""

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
async def shared_entry(dataset: Any) -> AsyncIterator[None]:
    """Without sharing, an older iteration's exit would close the dataset under a newer one."""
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
            with anyio.CancelScope(shield=True):
                await asyncio.wait([entry.task])
            if entry.inside and entry.error:
                raise entry.error
