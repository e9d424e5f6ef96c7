"""The parent's side of a run: assigning requests to workers, and what to do when one dies."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.batch import PendingBatch
from asyncloader.engine.contexts import unstoppable_future
from asyncloader.engine.errors import Namer, add_note
from asyncloader.engine.messages import BatchRequest, BatchResult
from asyncloader.engine.runner import Emit
from asyncloader.runtime.loop import background_loop, call_soon
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.threads import blocking_pool
from asyncloader.workers.environment import ParentEnvironment
from asyncloader.workers.payload import OpenRequest, Payload
from asyncloader.workers.pickling import pack_request
from asyncloader.workers.pool import (
    GRACE,
    SharedPayload,
    Worker,
    WorkerLost,
    WorkerPool,
    WorkerStuck,
    spawn,
    start_cleanup,
)
from asyncloader.workers.server import Reply

MOST_DEATHS = 3
"""A batch under which this many workers have died is taken for the cause."""

_ASK_EVERY = 0.1  # seconds between looks at a batch that is slow to come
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
    failed_starts: int = 0


class Dispatcher:
    """The public methods may be called from any thread; all else runs on the background loop."""

    def __init__(
        self,
        pool: WorkerPool,
        owns_pool: bool,
        workers: int,
        persistent: bool,
        payload: Payload,
        recipe: Recipe,
        emit: Emit,
    ) -> None:
        self._pool, self._owns_pool, self._persistent = pool, owns_pool, persistent
        self._payload = payload
        self._emit: Emit | None = emit
        self._number = next(_run_numbers)
        self._loop = background_loop()
        self._environment = ParentEnvironment()
        self._namer = Namer(payload.spec, recipe)
        self._has_exit = bool(recipe.contexts)
        self._width = (payload.spec.concurrency or recipe.width()) if recipe.on_caller_loop else 1
        self._slots = [_Slot(number) for number in range(workers)]
        self._unassigned: list[BatchRequest] = []
        self._unanswered: dict[int, BatchRequest] = {}
        self._awaiting: dict[int, str] = {}
        self._deaths: Counter[int] = Counter()
        self._fatal: BaseException | None = None
        self._sharing: asyncio.Future[SharedPayload] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._seed = 0
        self._stopped = self._broken = False
        self._closed = unstoppable_future()

    def submit(self, request: BatchRequest) -> None:
        self._unanswered[request.number] = request
        call_soon(self._loop, self._take, request)

    def width(self) -> int:
        return self._width

    def reads_in_flight(self) -> int:
        return sum(slot.reads_in_flight for slot in self._slots)

    def awaiting(self, number: int) -> str:
        request = self._unanswered.get(number)
        slot = next((slot for slot in self._slots if number in slot.requests), None)
        if request is None:
            return "a batch's delivery"
        if slot is None or slot.worker is None:
            return "a worker to start and load the dataset"
        return f"{self._awaiting.get(number) or self._name(request)}, in worker {slot.number}"

    def stop(self) -> None:
        if not self._stopped:
            self._stopped, self._emit = True, None
            start_cleanup(self._close)

    async def closed(self) -> None:
        await asyncio.wrap_future(self._closed)

    # Batch requests.

    def _take(self, request: BatchRequest) -> None:
        if self._watcher is None and not self._stopped:
            self._seed, self._watcher = request.seed, spawn(self._watch())
            for slot in self._slots:
                spawn(self._start_worker(slot))
        self._unassigned.append(request)
        self._assign()

    def _assign(self) -> None:
        if self._fatal is not None and self._unanswered:
            # The consumer's next run redoes the others, so one batch at most is left behind.
            fatal, self._fatal = self._fatal, None
            self._deliver(BatchResult(min(self._unanswered.copy()), error=fatal))
        slots = [s for s in self._slots if s.worker or not self._pool.backend.elastic]
        if slots and not (self._stopped or self._broken):
            requests, self._unassigned = self._unassigned, []
            for request in requests:
                slot = min(slots, key=lambda slot: (len(slot.requests), slot.assigned))
                slot.requests[request.number] = request
                slot.assigned += 1
                if slot.worker:
                    spawn(self._load(slot, slot.worker, request))

    async def _load(self, slot: _Slot, worker: Worker, request: BatchRequest) -> None:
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
        self._awaiting.pop(result.number, None)
        if self._unanswered.pop(result.number, None) and (emit := self._emit):
            emit(result)

    async def _watch(self) -> None:
        """Keep asking about slow batches, so that a timeout can name the sample at once."""
        asking: dict[_Slot, asyncio.Task[None]] = {}
        while True:
            oldest = {slot: min(slot.requests) for slot in self._slots if slot.requests}
            await asyncio.sleep(_ASK_EVERY)
            for slot, number in oldest.items():
                if number in slot.requests and (slot not in asking or asking[slot].done()):
                    asking[slot] = spawn(self._ask_about(slot, number))

    async def _ask_about(self, slot: _Slot, number: int) -> None:
        try:
            if worker := slot.worker:
                self._awaiting[number] = await self._ask(slot, worker, "awaiting", number)
        except Exception:  # the request's own call will tell
            return

    def _name(self, request: BatchRequest) -> str:
        return self._namer.name(PendingBatch(request), range(len(request.positions)))

    # Workers.

    async def _ask(
        self,
        slot: _Slot,
        worker: Worker,
        verb: str,
        argument: Any,
        payload: SharedPayload | None = None,
    ) -> Any:
        reply = Reply(*await worker.call(pack_request((verb, self._number, argument)), payload))
        if reply.error is not None:
            raise reply.error
        self._width, slot.reads_in_flight = reply.width or self._width, reply.reads_in_flight
        return reply.value

    def _share(self) -> "asyncio.Future[SharedPayload]":
        pool = self._pool
        if self._sharing is None:
            failed = pool.kept and pool.kept.done() and pool.kept.exception()
            self._sharing = (None if failed else pool.kept) or spawn(
                blocking_pool.run(pool.backend.share, self._payload)
            )
            pool.kept = self._sharing if self._persistent else None
        return self._sharing

    async def _open(self, slot: _Slot) -> Worker | None:
        """The slot's worker, ready for requests; None if the run has been stopped meanwhile."""
        shared = None if self._stopped else await self._share()
        if shared is None or self._stopped:
            return None
        worker = self._pool.worker(slot.number, shared)
        seed = derive_seed("worker", self._seed, slot.number)
        place = self._number, slot.number, len(self._slots), seed
        open_request = OpenRequest(*place, self._persistent, shared.may_draw, self._environment)
        try:
            await self._ask(slot, worker, "open", open_request, shared)
        except WorkerStuck:
            await worker.aclose()
            return await self._open(slot)
        if self._stopped:
            await self._close_worker(slot, worker)
        return None if self._stopped else worker

    async def _start_worker(self, slot: _Slot) -> None:
        try:
            async with self._pool.opening[slot.number]:
                worker = await self._open(slot)
        except WorkerLost as lost:
            slot.failed_starts += 1
            if self._pool.backend.elastic and slot.failed_starts < MOST_DEATHS:
                spawn(self._start_worker(slot))
            else:
                self._fail(RuntimeError(f"worker {slot.number} {lost}, while it was starting"))
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._fail(error)
        else:
            slot.worker, slot.failed_starts = worker, 0
            if worker:
                for request in slot.requests.values():
                    spawn(self._load(slot, worker, request))
                self._assign()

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
            spawn(self._start_worker(slot))
            self._assign()

    def _fail(self, error: BaseException) -> None:
        if not self._broken:
            self._broken, self._fatal = True, error
            self._assign()

    async def _close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        self._sharing, self._unassigned, self._unanswered = None, [], {}
        closing = [
            spawn(self._close_worker(slot, slot.worker)) for slot in self._slots if slot.worker
        ]
        done: set[asyncio.Task[Exception | None]] = set()
        if closing:  # a worker may be stuck, which matters only if the dataset has yet to exit
            done, _ = await asyncio.wait(closing, timeout=None if self._has_exit else GRACE)
        if self._owns_pool:
            await self._pool.aclose()
        if errors := [error for task in done if (error := task.result()) is not None]:
            self._closed.set_exception(errors[0])
        else:
            self._closed.set_result(None)

    async def _close_worker(self, slot: _Slot, worker: Worker) -> Exception | None:
        slot.requests, slot.worker = {}, None
        try:
            await self._ask(slot, worker, "close", None)
        except Exception as error:
            return None if isinstance(error, WorkerLost) else error
        return None
