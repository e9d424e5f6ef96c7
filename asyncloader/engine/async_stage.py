"""Steps that run on a loop."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from asyncloader.collate.nesting import size_of
from asyncloader.engine.batch import PendingBatch
from asyncloader.engine.route import Backlog, Node, QueuedStage, Stage, Work, is_ctrl_c
from asyncloader.runtime.awaitables import Unawaited, stepwise
from asyncloader.runtime.loop import background_loop, call_soon
from asyncloader.runtime.sample import WHOLE_BATCH, SampleContext, current_sample, wait_for_consumer
from asyncloader.runtime.steps import DROPPED
from asyncloader.runtime.tasks import HostedTask, TaskHost, end_tasks

_TURN = 0.001  # the longest that reads which never suspend keep the loop from its other tasks
_READS_PER_CHECK = 30  # between two looks at the clock; a period of 31 fits no usual pattern
_RECHECK = 0.05  # a recipe may change its concurrency in the middle of a batch


class AsyncStage(QueuedStage):
    """Awaits async steps, and the coroutines that plain steps return.

    Its queues last for the epoch, and its readers until the next pause.
    """

    def __init__(
        self,
        backlog: Backlog,
        host: Callable[[], TaskHost],
        concurrency: Callable[[], int],
        is_fixed: bool,
        reads_files: bool,
    ) -> None:
        super().__init__(backlog)
        self.concurrency = concurrency
        self._is_fixed, self._reads_files = is_fixed, reads_files
        self._host = host
        self._coroutines: deque[tuple[Work, Unawaited]] = deque()
        self._readers = _Readers(self, host())

    @property
    def in_flight(self) -> int:
        return self._readers.active

    def add_coroutine(self, work: Work, coroutine: Any) -> None:
        self._coroutines.append((work, Unawaited(coroutine)))
        self.wake()

    def wake(self) -> None:
        self._readers.start_more_soon()

    def pause(self) -> None:
        self._readers.stop()

    def resume(self) -> None:
        previous, self._readers = self._readers, _Readers(self, self._host())
        previous.stop()
        if not previous.host.loop.is_running():  # so its readers cannot give their work back
            previous.give_back_all()
        self.wake()

    def clear(self) -> None:
        """On the loop, whose readers look at a queue and then take from it."""
        if self._fresh or self._begun or self._coroutines:
            call_soon(self._readers.host.loop, super().clear)
            call_soon(self._readers.host.loop, self._coroutines.clear)

    def _available(self) -> int:
        return super()._available() + len(self._coroutines)


class _Reader(SampleContext):
    __slots__ = ("work",)

    work: Work | None


class _Readers:
    """Long-lived tasks that slide from one batch into the next, so a sample costs no task."""

    def __init__(self, stage: AsyncStage, host: TaskHost) -> None:
        self.host = host
        self.active = 0
        self._stage = stage
        self._context = contextvars.copy_context()
        self._read_slots = asyncio.Semaphore(stage.concurrency()) if stage._is_fixed else None
        self._tasks: list[HostedTask] = []
        self._plain_tasks: list[asyncio.Task[None]] = []
        self._readers: list[_Reader] = []
        self._parked: list[asyncio.Future[None]] = []
        self._recheck: asyncio.TimerHandle | None = None
        self._start_is_due = self._stopped = False
        self._concurrency = self._yielding = 0
        self._gathers = stage._reads_files and host.loop is background_loop()  # never blocked
        self._to_wake: set[Stage] = set()

    def start_more_soon(self) -> None:
        if not (self._start_is_due or self._stopped):
            self._start_is_due = True
            call_soon(self.host.loop, self._start_more)

    def stop(self) -> None:
        """From any thread: no read starts after this, and those under way are cancelled."""
        if not self._stopped:
            self._stopped = True
            call_soon(self.host.loop, self._cancel)

    def give_back_all(self) -> None:
        for reader in self._readers:
            self._give_back(reader)

    def _give_back(self, reader: _Reader) -> None:
        """An interrupted step is called again after a pause. Finished steps are not."""
        work, reader.work = reader.work, None
        if work and (stage := work[2].stage or self._stage):
            stage.hand_over(work)

    def _cancel(self) -> None:
        if self._recheck:
            self._recheck.cancel()
        for task in self._tasks:
            task.cancel()

    def _start_more(self) -> None:
        self._start_is_due = False
        if self._stopped or (self._tasks and not self._readers):  # the first reader will call
            return
        self._concurrency, available = self._stage.concurrency(), self._stage._available()
        room = self._concurrency - self.active
        if available > room and not self._recheck:
            self._recheck = self.host.loop.call_later(_RECHECK, self._check_again)
        if (wanted := min(available, room)) <= 0:
            return
        # More readers help only once the first is seen to suspend: look again after its turn.
        if self.active == 0 or self._yielding:
            wanted = 1 if self.active == 0 else 0
        for _ in range(wanted):
            self.active += 1
            if not self._parked:
                self._start_reader()
            elif not (wake := self._parked.pop()).done():
                wake.set_result(None)
        if wanted <= 1:
            self.start_more_soon()

    def _start_reader(self) -> None:
        """A hosted task costs as much as a small request, so one owns all the readers of files."""
        if not self._gathers:
            self._tasks.append(self.host.start(self._read, "read", self._context))
        elif not self._tasks:
            self._tasks.append(self.host.start(self._own_readers, "read", self._context))
        else:
            name, context = self._tasks[0].name, self._context.copy()
            task = self.host.loop.create_task(self._read(), name=name, context=context)
            self._plain_tasks.append(task)

    async def _own_readers(self) -> None:
        try:
            self._start_reader()
            await self.host.loop.create_future()
        finally:
            self._stopped = True
            await end_tasks(self._plain_tasks)

    def _check_again(self) -> None:
        self._recheck = None
        self._start_more()

    async def _read(self) -> None:
        reader = _Reader()
        reader.work, reader.read_slots = None, self._read_slots
        self._readers.append(reader)
        if len(self._readers) == 1:
            self.start_more_soon()
        current_sample.set(reader)
        wait_for_consumer.set(self._stage._backlog.wait_for_room)
        while not self._stopped:
            await self._drain(reader)
            reader.batch = None
            self.active -= 1
            if not self._stopped:
                self._parked.append(self.host.loop.create_future())
                await self._parked[-1]

    async def _drain(self, reader: _Reader) -> None:
        stage, turn_started, unchecked = self._stage, 0.0, 0
        coroutines, fresh, begun = stage._coroutines, stage._fresh, stage._begun
        backlog = stage._backlog
        while not self._stopped and self.active <= self._concurrency:
            pending = None
            if coroutines:
                (work, pending), unchecked = coroutines.popleft(), 0
            elif begun:
                work = stage._take()
                unchecked *= work[1] != WHOLE_BATCH  # collating is always timed
            elif fresh and not backlog.is_full:
                work = fresh.popleft()
            else:
                return
            batch, slot, node, value = reader.work = work
            reader.batch, reader.slot = batch, slot
            if batch.ended:
                reader.work = None
                continue
            unchecked -= 1
            try:
                if unchecked >= 0:
                    result = await node.call(value)
                elif pending or slot == WHOLE_BATCH:
                    batch.costs.read_calls += slot != WHOLE_BATCH
                    awaitable = pending.awaitable if pending else node.call(value)
                    result = await _timed(awaitable, batch, slot)
                elif perf_counter() - turn_started < _TURN:
                    unchecked = _READS_PER_CHECK
                    result = await node.call(value)
                else:  # each turn's first read is timed
                    if turn_started:
                        await self._let_other_tasks_run()
                    turn_started, unchecked = perf_counter(), _READS_PER_CHECK
                    result = await _timed(node.call(value), batch, slot)
                size = len(result) if type(result) is bytes else 0
                if node.merge:
                    result = node.merge(value, result)
            except BaseException as error:
                self._on_error(reader, node, error)
                continue
            if reader.work:
                reader.work = None
                if self._gathers and slot != WHOLE_BATCH:
                    self._pass_file_on(batch, slot, node, result, size)
                elif node.on_full is None:
                    node.pass_on(batch, slot, result)
                else:
                    batch.samples[slot] = result
                    if not batch.countdown.pop():
                        node.on_full(batch)

    def _pass_file_on(
        self, batch: PendingBatch, slot: int, node: Node, value: Any, size: int
    ) -> None:
        """Decoders are woken once for all that a turn of the loop has read, and not for each."""
        following = node.next
        if not (following and (stage := following.stage)) or value is DROPPED:
            return node.pass_on(batch, slot, value)
        stage.queue((batch, slot, following, value), size or size_of(value))
        if stage not in self._to_wake:
            self._to_wake.add(stage)
            self.host.loop.call_soon(self._wake, stage)
        return None

    def _wake(self, stage: Stage) -> None:
        self._to_wake.remove(stage)
        stage.wake_for_queued()

    async def _let_other_tasks_run(self) -> None:
        self._yielding += 1
        try:
            await asyncio.sleep(0)
        finally:
            self._yielding -= 1
        if self._stopped:
            raise asyncio.CancelledError

    def _on_error(self, reader: _Reader, node: Node, error: BaseException) -> None:
        # A CancelledError that the step raised by itself is a failed sample, like any other error.
        task = asyncio.current_task(self.host.loop)
        cancelled = isinstance(error, asyncio.CancelledError) and task and task.cancelling()
        if cancelled or self._stopped or is_ctrl_c(error) or isinstance(error, GeneratorExit):
            self._give_back(reader)
            if not isinstance(error, Exception):
                raise error
        elif work := reader.work:
            reader.work = None
            node.on_error(work[0], work[1], error)


class _Stopwatch:
    elapsed = 0.0

    def __enter__(self) -> None:
        self.elapsed -= perf_counter()

    def __exit__(self, *_: object) -> None:
        self.elapsed += perf_counter()


async def _timed(awaitable: Any, batch: PendingBatch, slot: int) -> Any:
    busy, started = _Stopwatch(), perf_counter()
    value = await stepwise(awaitable, busy)
    if slot == WHOLE_BATCH:
        batch.costs.collate += perf_counter() - started
    else:
        batch.costs.reads.append((perf_counter() - started, busy.elapsed))
    return value
