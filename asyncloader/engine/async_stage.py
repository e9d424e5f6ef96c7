"""The engine's async stage: one bounded task group of long-lived workers."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from time import perf_counter
from typing import Any

import anyio
from anyio.abc import TaskGroup

from asyncloader.engine.batch import PendingBatch, Work
from asyncloader.runtime.awaitables import Unawaited, stepwise
from asyncloader.runtime.loop import call_soon, on_loop, start_task
from asyncloader.runtime.sample import WHOLE_BATCH, SampleContext, current_sample

_TURN = 0.001  # the longest that reads which never suspend keep the loop from its other tasks
_READS_PER_CHECK = 30  # between two looks at the clock; a period of 31 fits no usual pattern
_WIDTH_CHECK = 0.05  # a recipe may change its width in the middle of a batch
_CLEAN_UP = 0.8  # for a cancelled read to let go of what it holds


class Readers:
    """Reads items, and awaits coroutines that users' functions returned, on `loop`.

    Workers slide from one batch into the next; a sample costs no task, timer or cancel scope. Only
    the host task enters the group, so no cancel scope is ever open in the consumer's task.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        user_loop: asyncio.AbstractEventLoop,
        width: Callable[[], int],
        on_read: Callable[[PendingBatch, int, Any], None],
        on_awaited: Callable[[PendingBatch, int, Any], None],
        on_error: Callable[[PendingBatch, int, BaseException], None],
        on_cancelled: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._user_loop = user_loop
        self._current_width = width
        self._on_read = on_read
        self._on_awaited = on_awaited
        self._on_error = on_error
        self._on_cancelled = on_cancelled
        self._context = contextvars.copy_context()
        self._queue: deque[Work] = deque()
        self._coroutines: deque[Work] = deque()
        self._parked: list[asyncio.Future[None]] = []
        self._workers: dict[asyncio.Task[Any], anyio.CancelScope] = {}
        self._spawned: list[Unawaited] = []
        self._ending: asyncio.Future[None] | None = None
        self._width_check: asyncio.TimerHandle | None = None
        self._group: TaskGroup | None = None
        self._recruiting = self._stopped = False
        self._width = self._yielding = 0
        self.active = 0
        self.host: asyncio.Task[None] | None = None

    def add(self, work: Iterable[Work]) -> None:
        """Queue reads, from any thread."""
        self._queue.extend(work)
        self._recruit_soon()

    def add_coroutine(self, assembly: PendingBatch, slot: int, coroutine: Any) -> None:
        """Queue a coroutine ahead of the reads, as its batch is older than theirs."""
        self._coroutines.append((assembly, slot, Unawaited(coroutine)))
        self._recruit_soon()

    def stop(self) -> None:
        """From any thread: no read starts after this, and those under way are cancelled."""
        self._stopped = True
        if self.host or self._recruiting:
            call_soon(self._loop, self._cancel)

    def after_ending(self, callback: Callable[[], None]) -> None:
        """After `stop`, call back once no read is under way."""

        def attach() -> None:
            if self.host:
                self.host.add_done_callback(lambda _: callback())
            else:
                callback()

        call_soon(self._loop, attach)

    def _cancel(self) -> None:
        self._queue.clear()
        self._coroutines.clear()
        if self._width_check:
            self._width_check.cancel()
        if self._ending is None or self._ending.done():
            return
        self._ending.set_result(None)
        # anyio would cancel every later await too, such as the one that hands a connection back.
        for task in self._workers:
            task.cancel()
        if self.active:
            self._loop.call_later(_CLEAN_UP, self._insist)

    def _insist(self) -> None:
        for scope in self._workers.values():
            scope.cancel()

    def _recruit_soon(self) -> None:
        if not self._recruiting:
            self._recruiting = True
            call_soon(self._loop, self._recruit)

    def _recruit(self) -> None:
        self._recruiting = False
        if self._stopped:
            return self._cancel()
        if self.host is None:
            self.host = start_task(self._run(), "engine", self._context)
            self.host.add_done_callback(self._host_ended)
        self._width = self._current_width()
        if len(self._queue) > self._width - self.active and not self._width_check:
            self._width_check = self._loop.call_later(_WIDTH_CHECK, self._check_width)
        wanted = min(len(self._queue) + len(self._coroutines), self._width - self.active)
        if self._group is None or wanted <= 0:
            return None
        # More workers help only once the first is seen to suspend: look again after its turn.
        if self.active == 0 or self._yielding:
            wanted = 1 if self.active == 0 else 0
        for _ in range(wanted):
            self.active += 1
            if not self._parked:
                self._group.start_soon(self._new_worker, name="asyncloader.read")
            elif not (wake := self._parked.pop()).done():
                wake.set_result(None)
        return self._recruit_soon() if wanted <= 1 else None

    def _check_width(self) -> None:
        self._width_check = None
        self._recruit()

    async def _run(self) -> None:
        async with anyio.create_task_group() as self._group:
            self._ending = self._loop.create_future()
            self._recruit()
            try:
                await asyncio.shield(self._ending)
            finally:
                if not self._stopped:
                    self._on_cancelled()

    def _host_ended(self, host: "asyncio.Task[None]") -> None:
        self._spawned.clear()
        if not host.cancelled():
            host.exception()  # only Ctrl-C gets here, and it has already left through the loop
        if not self._stopped:
            self._on_cancelled()

    def _new_worker(self) -> Coroutine[Any, Any, None]:
        # anyio leaves the coroutine unawaited if its task is cancelled before the first step.
        self._spawned.append(Unawaited(worker := self._work()))
        return worker

    async def _work(self) -> None:
        cursor, task = SampleContext(), asyncio.current_task()
        assert task
        current_sample.set(cursor)
        with anyio.CancelScope(shield=True) as self._workers[task]:
            while not self._stopped:
                await self._drain(cursor)
                cursor.scope = None
                self.active -= 1
                if not self._stopped:
                    self._parked.append(self._loop.create_future())
                    await self._parked[-1]

    async def _drain(self, cursor: SampleContext) -> None:
        reads, coroutines, on_read = self._queue, self._coroutines, self._on_read
        turn_started, unchecked = 0.0, 0
        while (queue := coroutines or reads) and not self._stopped and self.active <= self._width:
            assembly, slot, item = queue.popleft()
            cursor.scope, cursor.slot = assembly, slot
            try:
                if queue is coroutines:
                    self._on_awaited(assembly, slot, await self._await(assembly, slot, item))
                    continue
                unchecked -= 1
                if unchecked < 0:
                    unchecked = _READS_PER_CHECK
                    if perf_counter() - turn_started > _TURN:
                        if turn_started:
                            await self._yield()
                        turn_started = perf_counter()
                        if not self._stopped:
                            on_read(assembly, slot, await _timed_read(assembly, item))
                        continue
                on_read(assembly, slot, await assembly.recipe.read(item))
            except BaseException as error:
                if self._must_propagate(error):
                    raise
                self._on_error(assembly, slot, error)

    async def _await(self, assembly: PendingBatch, slot: int, pending: Unawaited) -> Any:
        started, costs = perf_counter(), assembly.costs
        value = await on_loop(self._user_loop, pending.awaitable)
        if slot == WHOLE_BATCH:
            costs.collate += perf_counter() - started
        else:
            costs.reads.append((perf_counter() - started, 0.0))
            costs.read_calls += 1
        return value

    async def _yield(self) -> None:
        self._yielding += 1
        await asyncio.sleep(0)
        self._yielding -= 1

    def _must_propagate(self, error: BaseException) -> bool:
        if isinstance(error, KeyboardInterrupt):
            return threading.current_thread() is threading.main_thread()
        if isinstance(error, asyncio.CancelledError):
            # One that the dataset raised by itself is a failed sample, not a reason to stop.
            task = asyncio.current_task()
            if not self._stopped and task and task.cancelling():
                self._on_cancelled()
            return self._stopped
        return isinstance(error, GeneratorExit)


class _Stopwatch:
    elapsed = 0.0

    def __enter__(self) -> None:
        self.elapsed -= perf_counter()

    def __exit__(self, *_: object) -> None:
        self.elapsed += perf_counter()


async def _timed_read(assembly: PendingBatch, item: Any) -> Any:
    busy, started = _Stopwatch(), perf_counter()
    value = await stepwise(assembly.recipe.read(item), busy)
    assembly.costs.reads.append((perf_counter() - started, busy.elapsed))
    return value
