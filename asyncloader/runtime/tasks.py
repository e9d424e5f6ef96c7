"""The host task, which owns an epoch's tasks on one loop and keeps its datasets entered."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from concurrent.futures import Future
from typing import Any

import anyio
from anyio.abc import TaskGroup

from asyncloader.runtime.awaitables import Unawaited
from asyncloader.runtime.contexts import shared_entry
from asyncloader.runtime.loop import (
    call_soon,
    on_loop,
    running_loop,
    start_task,
    unstoppable_future,
)

CLEAN_UP = 0.8
"""Seconds that a cancelled read has for letting go of what it holds."""

_LONGEST_CLEAN_UP = 30.0  # for any task, such as a stream that closes its connection


class HostedTask:
    """A task in a host's group. Its function must not raise. Use it on its loop only."""

    def __init__(
        self, function: Callable[[], Awaitable[object]], name: str, context: contextvars.Context
    ) -> None:
        self.name = f"asyncloader.{name}"
        self.context = context
        self.cancelled = self.done = False
        self._function = function
        self._task: asyncio.Task[Any] | None = None
        self._scope: anyio.CancelScope | None = None

    def cancel(self, clean_up: float | None = None) -> None:
        """Cancel it once, so that it can still await; after `clean_up` seconds, at every await."""
        if not self.cancelled:
            self.cancelled = True
            if self._task and self._scope:
                self._task.cancel()
                self._scope.deadline = self._task.get_loop().time() + (clean_up or CLEAN_UP)

    async def run(self) -> None:
        self._task = asyncio.current_task()
        with anyio.CancelScope() as self._scope:
            if not self.cancelled:
                await self._function()


async def end_tasks(tasks: Collection["asyncio.Task[Any]"]) -> None:
    """For a hosted task that owns plain ones: cancel them, and again whenever it is cancelled."""
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    while left := [task for task in tasks if not task.done()]:
        try:
            await asyncio.wait(left)
        except asyncio.CancelledError:
            for task in left:
                task.cancel()


class TaskHost:
    """Runs an anyio task group on `loop`, for as long as it is wanted or has tasks.

    Only the host task enters the group, so no cancel scope is ever open in the consumer's task.
    All of its state belongs to `loop`: other threads reach it through `call_soon`.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, on_cancelled: Callable[[], None]) -> None:
        self.loop = loop
        self.has_entered = False
        self._on_cancelled = on_cancelled
        self._host: asyncio.Task[None] | None = None
        self._group: TaskGroup | None = None
        self._tasks: dict[HostedTask, Unawaited | None] = {}
        self._to_enter: list[tuple[Sequence[Any], Future[None]]] = []
        self._changed: asyncio.Event | None = None
        self._wanted = True
        self._closed = self._is_entering = False
        self._exit_error: BaseException | None = None

    # On the loop.

    def start(
        self,
        function: Callable[[], Awaitable[object]],
        name: str,
        context: contextvars.Context | None = None,
    ) -> HostedTask:
        task = HostedTask(function, name, context or contextvars.copy_context())
        if self._closed:
            task.cancelled = task.done = True
            return task
        self._tasks[task] = None
        if self._group:
            self._spawn(self._group, task)
        else:
            self._wake()
        return task

    async def wait_for(self, tasks: Sequence[HostedTask]) -> None:
        while not all(task.done for task in tasks):
            await self._change()

    # From any thread.

    def enter(self, datasets: Sequence[Any]) -> "Future[None]":
        """Enter async context managers. They are exited after the last task has ended."""
        self.has_entered, entered = True, unstoppable_future()
        self._to_enter.append((datasets, entered))
        call_soon(self.loop, self._wake)
        return entered

    def keep(self, wanted: bool) -> None:
        """Say whether to stay, with the datasets entered, while there is no task."""
        self._wanted = wanted
        if not wanted and (self._host or self._to_enter):
            call_soon(self.loop, self._notify)

    def close(self) -> None:
        """Cancel every task, and then exit the datasets. Takes no lock."""
        self._closed, self._wanted = True, False
        if self._host or self._to_enter:
            call_soon(self.loop, self._cancel_all)

    async def settled(self) -> None:
        """Wait for the cancelled tasks and the datasets' exits, and raise what those raised."""
        if (self._host or self._to_enter) and not self.loop.is_closed():
            await on_loop(self.loop, self._settle())
        error, self._exit_error = self._exit_error, None
        if error:
            raise error

    # The host task.

    async def _settle(self) -> None:
        await asyncio.sleep(0)  # for the calls that are on their way here
        await self.wait_for([task for task in self._tasks if task.cancelled])
        while self._host and not self._wanted and not self._tasks:
            await self._change()

    def _wake(self) -> None:
        if self._host is None and (self._tasks or self._to_enter):
            self._host = start_task(self._run(), "host", contextvars.copy_context())
            self._host.add_done_callback(self._ended)
        self._notify()

    async def _run(self) -> None:
        async with contextlib.AsyncExitStack() as entries, anyio.create_task_group() as group:
            self._group = group
            for task in self._tasks:
                self._spawn(group, task)
            while self._wanted or self._tasks or self._to_enter:
                try:
                    await (self._enter_next(entries) if self._to_enter else self._change())
                except asyncio.CancelledError:
                    if group.cancel_scope.cancel_called:
                        raise
                    self._cancelled_from_outside()
            self._group = None

    def _spawn(self, group: TaskGroup, task: HostedTask) -> None:
        def coroutine() -> Coroutine[Any, Any, None]:
            # anyio leaves it unawaited if its task is cancelled before the first step.
            self._tasks[task] = Unawaited(running := self._supervise(task))
            return running

        task.context.copy().run(lambda: group.start_soon(coroutine, name=task.name))

    async def _supervise(self, task: HostedTask) -> None:
        try:
            await task.run()
        except asyncio.CancelledError:  # which would make the group cancel the others' clean-up
            if not task.cancelled:
                self._cancelled_from_outside()
        finally:
            task.done = True
            self._tasks.pop(task, None)
            self._notify()

    async def _enter_next(self, entries: contextlib.AsyncExitStack) -> None:
        datasets, entered = self._to_enter.pop(0)
        try:
            with anyio.CancelScope() as self._entering:
                self._is_entering = True
                for dataset in datasets if self._wanted or self._tasks else ():
                    await entries.enter_async_context(shared_entry(dataset))
        except BaseException as error:
            entered.set_exception(error)
            if isinstance(error, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
                raise
        else:
            entered.set_result(None)
        finally:
            self._is_entering = False

    def _cancel_all(self) -> None:
        for task in self._tasks:
            task.cancel(_LONGEST_CLEAN_UP)
        if self._is_entering:
            self._entering.cancel()
        self._notify()

    def _cancelled_from_outside(self) -> None:
        """As when `asyncio.run` ends."""
        self._wanted = False
        self._on_cancelled()
        self._cancel_all()

    def _ended(self, host: "asyncio.Task[None]") -> None:
        was_cut_short = self._group is not None or host.cancelled()
        self._host = self._group = None
        error = None if host.cancelled() else host.exception()
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        self._exit_error = self._exit_error or error
        if was_cut_short:
            for task in self._tasks:
                task.done = True
            self._tasks, self._to_enter = {}, []
            self._cancelled_from_outside()
        self._wake()

    async def _change(self) -> None:
        self._changed = self._changed or asyncio.Event()
        await self._changed.wait()

    def _notify(self) -> None:
        changed, self._changed = self._changed, None
        if changed:
            changed.set()


class TaskHosts:
    """One epoch's hosts: one for each loop that it uses."""

    def __init__(self, on_cancelled: Callable[[asyncio.AbstractEventLoop], None]) -> None:
        self._on_cancelled = on_cancelled
        self._hosts: dict[asyncio.AbstractEventLoop, TaskHost] = {}

    def on(self, loop: asyncio.AbstractEventLoop) -> TaskHost:
        if loop not in self._hosts:
            self._hosts.setdefault(loop, TaskHost(loop, lambda: self._on_cancelled(loop)))
        return self._hosts[loop]

    def keep(self, wanted: bool) -> None:
        for host in list(self._hosts.values()):
            host.keep(wanted)

    def close(self) -> None:
        for host in list(self._hosts.values()):
            host.close()

    def has_entered(self) -> bool:
        return any(host.has_entered for host in self._hosts.values())

    async def settled(self, only_in_sight: bool = False) -> None:
        """With `only_in_sight`, idle tasks on another loop are not worth the trip there."""
        for host in list(self._hosts.values()):
            if not only_in_sight or host.has_entered or host.loop is running_loop():
                await host.settled()
