"""The parent's side of a run: assigning batches to workers, and what to do when one dies."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import anyio

from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.batch import PendingBatch
from asyncloader.engine.errors import Namer
from asyncloader.engine.messages import BatchRequest, BatchResult, Emit
from asyncloader.runtime.loop import background_loop, call_soon, on_loop, start_task
from asyncloader.runtime.memory import Allocator, batch_allocator
from asyncloader.runtime.notes import add_note
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.steps import Where
from asyncloader.runtime.threads import blocking_pool
from asyncloader.workers.payload import OpenRequest, ParentEnvironment, Payload, SharedPayload
from asyncloader.workers.pickling import pack_request
from asyncloader.workers.pool import GRACE, Worker, WorkerLost, WorkerPool, WorkerStuck
from asyncloader.workers.server import Reply

MOST_DEATHS = 3
"""A batch under which this many workers have died is taken for the cause."""

_ANSWER_SECONDS = 0.1  # for a worker to say what an overdue batch is waiting for
_run_numbers = itertools.count()


@dataclass(eq=False)
class _Slot:
    """One worker's place in the run. Another worker may take it over."""

    number: int
    worker: Worker | None = None
    """Set once it has opened the run."""
    requests: dict[int, BatchRequest] = field(default_factory=dict)
    assigned: int = 0
    reads_in_flight: int = 0


class Dispatcher:
    """The public methods may be called from any thread.

    All else runs on the background loop, where the groups in `_run` own every task.
    """

    def __init__(
        self,
        pool: WorkerPool,
        payload: Payload,
        recipe: Recipe,
        emit: Emit,
        allocator: Allocator | None,
    ) -> None:
        self._pool = pool
        self._allocator = allocator
        self._payload = payload
        self._emit: Emit | None = emit
        self._number = next(_run_numbers)
        self._loop = background_loop()
        self._environment = ParentEnvironment()
        self._namer = Namer(payload.spec, recipe)
        self._has_exit = bool(recipe.all_contexts())
        reads = payload.spec.concurrency or recipe.concurrency()
        self._concurrency = reads if recipe.uses(Where.CALLER_LOOP) else 1
        self._slots = [_Slot(number) for number in range(pool.size)]
        self._unassigned: list[BatchRequest] = []
        self._unanswered: dict[int, BatchRequest] = {}
        self._deaths: Counter[int] = Counter()
        self._shared: SharedPayload | None = None
        self._host: asyncio.Task[None] | None = None
        self._seed = 0
        self._fatal: BaseException | None = None
        self._exit_error: Exception | None = None
        self._stopped = self._broken = False
        self._stopping, self._closed = asyncio.Event(), asyncio.Event()

    def submit(self, request: BatchRequest) -> None:
        self._unanswered[request.number] = request
        call_soon(self._loop, self._take, request)

    def concurrency(self) -> int:
        return self._concurrency

    def reads_in_flight(self) -> int:
        return sum(slot.reads_in_flight for slot in self._slots)

    def awaiting(self, number: int) -> str:
        """Asks the worker and blocks for its answer, which only an overdue batch is worth."""
        request = self._unanswered.get(number)
        slot = next((slot for slot in self._slots if number in slot.requests), None)
        if request is None:
            return "a batch's delivery"
        if slot is None or (worker := slot.worker) is None:
            return "a worker to start and load the dataset"
        asking = self._ask(slot, worker, "awaiting", number)
        answer, samples = asyncio.run_coroutine_threadsafe(asking, self._loop), None
        with contextlib.suppress(Exception):  # it has died, or a call keeps its GIL
            samples = answer.result(_ANSWER_SECONDS)
        answer.cancel()
        return f"{samples or self._name(request)}, in worker {slot.number}"

    def pause(self) -> None:
        self.stop()

    def resume(self) -> bool:
        return False

    def stop(self) -> None:
        self._stopped, self._emit = True, None
        call_soon(self._loop, self._stopping.set)

    async def closed(self) -> None:
        if self._host and not self._loop.is_closed():
            await on_loop(self._loop, self._closed.wait())
        if self._exit_error is not None:
            raise self._exit_error

    async def _run(self) -> None:
        # Each batch has a task, and anyio's take long enough to start to slow small batches.
        async with asyncio.TaskGroup() as self._loads, anyio.create_task_group() as self._tasks:
            try:
                self._tasks.start_soon(self._share_and_start)
                await self._stopping.wait()
                await self._close()
            finally:
                # Nobody waits for a worker that is still starting. Its task closes the run there.
                self._stopped = True
                self._closed.set()

    # Batches.

    def _take(self, request: BatchRequest) -> None:
        if self._host is None and not self._stopped:
            self._seed, self._host = request.seed, start_task(self._run(), "dispatcher")
        self._unassigned.append(request)
        self._assign()

    def _assign(self) -> None:
        if self._fatal is not None and self._unanswered:
            # The consumer's next run redoes the others, so one batch at most is left behind.
            fatal, self._fatal = self._fatal, None
            self._deliver(BatchResult(min(self._unanswered.copy()), error=fatal))
        slots = [slot for slot in self._slots if slot.worker or not self._pool.backend.elastic]
        if slots and not (self._stopped or self._broken):
            requests, self._unassigned = self._unassigned, []
            for request in requests:
                slot = min(slots, key=lambda slot: (len(slot.requests), slot.assigned))
                slot.requests[request.number] = request
                slot.assigned += 1
                if slot.worker:
                    self._loads.create_task(self._load(slot, slot.worker, request))

    async def _load(self, slot: _Slot, worker: Worker, request: BatchRequest) -> None:
        batch_allocator.set(self._allocator)  # for this task alone
        try:
            result = await self._ask(slot, worker, "load", request)
        except WorkerLost as lost:
            return self._on_lost(slot, worker, lost)
        except Exception as error:
            note = f"while passing {self._name(request)} to worker {slot.number} and back"
            result = BatchResult(request.number, error=add_note(error, note))
        if slot.worker is worker and result is not None:
            del slot.requests[request.number]
            self._deliver(result)
        return None

    def _deliver(self, result: BatchResult) -> None:
        if self._unanswered.pop(result.number, None) and (emit := self._emit):
            emit(result)

    def _fail(self, error: BaseException) -> None:
        if not self._broken:
            self._broken, self._fatal = True, error
            self._assign()

    def _name(self, request: BatchRequest) -> str:
        return self._namer.name(PendingBatch(request), range(len(request.positions)))

    # Workers.

    async def _ask(
        self,
        slot: _Slot,
        worker: Worker,
        verb: str,
        argument: Any,
        shared: SharedPayload | None = None,
    ) -> Any:
        reply = Reply(*await worker.call(pack_request((verb, self._number, argument)), shared))
        if reply.error is not None:
            raise reply.error
        self._concurrency = reply.concurrency or self._concurrency
        slot.reads_in_flight = reply.reads_in_flight
        return reply.value

    async def _share_and_start(self) -> None:
        pool = self._pool
        with self._failing_the_run():
            shared = pool.kept or await blocking_pool.run(pool.backend.share, self._payload)
            if not self._stopped:
                self._shared, pool.kept = shared, shared if pool.persistent else None
                for slot in self._slots:
                    self._tasks.start_soon(self._start_worker, slot)

    async def _start_worker(self, slot: _Slot) -> None:
        failures = 0
        with self._failing_the_run():
            async with self._pool.opening[slot.number]:
                while slot.worker is None and self._shared and not self._stopped:
                    is_kept = self._pool.has_started(slot.number)
                    worker = self._pool.worker(slot.number, self._shared)
                    try:
                        await self._open(slot, worker, self._shared)
                    except WorkerStuck:
                        worker.close()
                        await asyncio.wait([worker.task])
                    except WorkerLost as lost:
                        if is_kept:  # it died between two epochs, too late to be noticed
                            worker.close()
                            continue
                        failures += 1
                        if failures == MOST_DEATHS or not self._pool.backend.elastic:
                            message = f"worker {slot.number} {lost}, while it was starting"
                            raise RuntimeError(message) from None

    async def _open(self, slot: _Slot, worker: Worker, shared: SharedPayload) -> None:
        seed = derive_seed("worker", self._seed, slot.number)
        place = self._number, slot.number, self._pool.size, seed
        opening = OpenRequest(*place, self._pool.persistent, shared.may_draw, self._environment)
        await self._ask(slot, worker, "open", opening, shared)
        if self._stopped:
            return await self._close_on(slot, worker)
        slot.worker = worker
        for request in slot.requests.values():
            self._loads.create_task(self._load(slot, worker, request))
        return self._assign()

    def _on_lost(self, slot: _Slot, worker: Worker, lost: WorkerLost) -> None:
        if slot.worker is not worker or self._stopped:
            return
        requests = list(slot.requests.values())
        slot.worker, slot.requests, slot.reads_in_flight = None, {}, 0
        self._deaths.update(request.number for request in requests)
        suspect = max(requests, key=lambda request: self._deaths[request.number])
        message = f"worker {slot.number} {lost}. Its oldest batch was {self._name(suspect)}"
        if not self._pool.backend.elastic:
            self._fail(RuntimeError(message))
        elif self._deaths[suspect.number] >= MOST_DEATHS:
            self._fail(RuntimeError(f"{message}, under which {MOST_DEATHS} workers have died"))
        else:
            self._unassigned[:0] = requests
            self._tasks.start_soon(self._start_worker, slot)
            self._assign()

    async def _close(self) -> None:
        self._shared, self._unassigned, self._unanswered = None, [], {}
        # A worker may be stuck, which matters only if the dataset has yet to exit.
        with anyio.move_on_after(None if self._has_exit else GRACE):
            async with anyio.create_task_group() as closing:
                for slot in self._slots:
                    if slot.worker:
                        closing.start_soon(self._close_on, slot, slot.worker)
        if self._pool.serves_one_run:
            await self._pool.aclose()

    async def _close_on(self, slot: _Slot, worker: Worker) -> None:
        slot.requests, slot.worker = {}, None
        try:
            await self._ask(slot, worker, "close", None)
        except Exception as error:
            if self._exit_error is None and not isinstance(error, WorkerLost):
                self._exit_error = error

    @contextlib.contextmanager
    def _failing_the_run(self) -> Iterator[None]:
        try:
            yield
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # `worker_init_fn` may call `sys.exit`
            self._fail(error)
