"""The parent's side of a run: dealing tickets to workers, and what to do when one dies."""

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
from asyncloader.workers.environment import Surroundings
from asyncloader.workers.payload import Cargo, Opening
from asyncloader.workers.pickling import pack_request
from asyncloader.workers.pool import (
    GRACE,
    Crew,
    Shipment,
    Worker,
    WorkerLost,
    WorkerStuck,
    spawn,
    wind_up_soon,
)
from asyncloader.workers.server import Reply

MOST_DEATHS = 3
"""A batch under which this many workers have died is taken for the cause."""

_ASK_EVERY = 0.1  # seconds between looks at a batch that is slow to come
_run_numbers = itertools.count()


@dataclass(eq=False)
class _Seat:
    """One worker's place in the run. Another worker may take it over."""

    number: int
    worker: Worker | None = None
    """Set once it has opened the run."""
    tickets: dict[int, BatchRequest] = field(default_factory=dict)
    dealt: int = 0
    reads_in_flight: int = 0
    failed_starts: int = 0


class RemoteRun:
    """The public methods may be called from any thread; all else runs on the background loop."""

    def __init__(
        self,
        crew: Crew,
        owns_crew: bool,
        workers: int,
        persistent: bool,
        cargo: Cargo,
        recipe: Recipe,
        emit: Emit,
    ) -> None:
        self._crew, self._owns_crew, self._persistent = crew, owns_crew, persistent
        self._cargo = cargo
        self._emit: Emit | None = emit
        self._number = next(_run_numbers)
        self._loop = background_loop()
        self._surroundings = Surroundings()
        self._namer = Namer(cargo.job, recipe)
        self._has_exit = bool(recipe.contexts)
        self._width = (cargo.job.concurrency or recipe.width()) if recipe.on_caller_loop else 1
        self._seats = [_Seat(number) for number in range(workers)]
        self._undealt: list[BatchRequest] = []
        self._unanswered: dict[int, BatchRequest] = {}
        self._awaiting: dict[int, str] = {}
        self._deaths: Counter[int] = Counter()
        self._fatal: BaseException | None = None
        self._shipping: asyncio.Future[Shipment] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._seed = 0
        self._stopped = self._broken = False
        self._closed = unstoppable_future()

    def submit(self, ticket: BatchRequest) -> None:
        self._unanswered[ticket.number] = ticket
        call_soon(self._loop, self._take, ticket)

    def width(self) -> int:
        return self._width

    def reads_in_flight(self) -> int:
        return sum(seat.reads_in_flight for seat in self._seats)

    def awaiting(self, number: int) -> str:
        ticket = self._unanswered.get(number)
        seat = next((seat for seat in self._seats if number in seat.tickets), None)
        if ticket is None:
            return "a batch's delivery"
        if seat is None or seat.worker is None:
            return "a worker to start and load the dataset"
        return f"{self._awaiting.get(number) or self._name(ticket)}, in worker {seat.number}"

    def stop(self) -> None:
        if not self._stopped:
            self._stopped, self._emit = True, None
            wind_up_soon(self._close)

    async def closed(self) -> None:
        await asyncio.wrap_future(self._closed)

    # Tickets.

    def _take(self, ticket: BatchRequest) -> None:
        if self._watcher is None and not self._stopped:
            self._seed, self._watcher = ticket.seed, spawn(self._watch())
            for seat in self._seats:
                spawn(self._fill(seat))
        self._undealt.append(ticket)
        self._deal()

    def _deal(self) -> None:
        if self._fatal is not None and self._unanswered:
            # The consumer's next run redoes the others, so one batch at most is left behind.
            fatal, self._fatal = self._fatal, None
            self._deliver(BatchResult(min(self._unanswered.copy()), error=fatal))
        seats = [s for s in self._seats if s.worker or not self._crew.workplace.elastic]
        if seats and not (self._stopped or self._broken):
            tickets, self._undealt = self._undealt, []
            for ticket in tickets:
                seat = min(seats, key=lambda seat: (len(seat.tickets), seat.dealt))
                seat.tickets[ticket.number] = ticket
                seat.dealt += 1
                if seat.worker:
                    spawn(self._load(seat, seat.worker, ticket))

    async def _load(self, seat: _Seat, worker: Worker, ticket: BatchRequest) -> None:
        try:
            result = await self._ask(seat, worker, "load", ticket)
        except WorkerLost as lost:
            return self._on_lost(seat, worker, lost)
        except Exception as error:
            note = f"while passing {self._name(ticket)} to worker {seat.number} and back"
            result = BatchResult(ticket.number, error=add_note(error, note))
        if seat.worker is worker and result is not None:
            del seat.tickets[ticket.number]
            self._deliver(result)
        return None

    def _deliver(self, result: BatchResult) -> None:
        self._awaiting.pop(result.number, None)
        if self._unanswered.pop(result.number, None) and (emit := self._emit):
            emit(result)

    async def _watch(self) -> None:
        """Keep asking about slow batches, so that a timeout can name the sample at once."""
        asking: dict[_Seat, asyncio.Task[None]] = {}
        while True:
            oldest = {seat: min(seat.tickets) for seat in self._seats if seat.tickets}
            await asyncio.sleep(_ASK_EVERY)
            for seat, number in oldest.items():
                if number in seat.tickets and (seat not in asking or asking[seat].done()):
                    asking[seat] = spawn(self._ask_about(seat, number))

    async def _ask_about(self, seat: _Seat, number: int) -> None:
        try:
            if worker := seat.worker:
                self._awaiting[number] = await self._ask(seat, worker, "awaiting", number)
        except Exception:  # the ticket's own call will tell
            return

    def _name(self, ticket: BatchRequest) -> str:
        return self._namer.name(PendingBatch(ticket), range(len(ticket.positions)))

    # Workers.

    async def _ask(
        self, seat: _Seat, worker: Worker, verb: str, argument: Any, cargo: Shipment | None = None
    ) -> Any:
        reply = Reply(*await worker.call(pack_request((verb, self._number, argument)), cargo))
        if reply.error is not None:
            raise reply.error
        self._width, seat.reads_in_flight = reply.width or self._width, reply.reads_in_flight
        return reply.value

    def _ship(self) -> "asyncio.Future[Shipment]":
        crew = self._crew
        if self._shipping is None:
            failed = crew.kept and crew.kept.done() and crew.kept.exception()
            self._shipping = (None if failed else crew.kept) or spawn(
                blocking_pool.run(crew.workplace.ship, self._cargo)
            )
            crew.kept = self._shipping if self._persistent else None
        return self._shipping

    async def _open(self, seat: _Seat) -> Worker | None:
        """The seat's worker, ready for tickets; None if the run has been stopped meanwhile."""
        shipment = None if self._stopped else await self._ship()
        if shipment is None or self._stopped:
            return None
        worker = self._crew.worker(seat.number, shipment)
        seed = derive_seed("worker", self._seed, seat.number)
        place = self._number, seat.number, len(self._seats), seed
        opening = Opening(*place, self._persistent, shipment.may_draw, self._surroundings)
        try:
            await self._ask(seat, worker, "open", opening, shipment)
        except WorkerStuck:
            await worker.aclose()
            return await self._open(seat)
        if self._stopped:
            await self._leave(seat, worker)
        return None if self._stopped else worker

    async def _fill(self, seat: _Seat) -> None:
        try:
            async with self._crew.opening[seat.number]:
                worker = await self._open(seat)
        except WorkerLost as lost:
            seat.failed_starts += 1
            if self._crew.workplace.elastic and seat.failed_starts < MOST_DEATHS:
                spawn(self._fill(seat))
            else:
                self._fail(RuntimeError(f"worker {seat.number} {lost}, while it was starting"))
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._fail(error)
        else:
            seat.worker, seat.failed_starts = worker, 0
            if worker:
                for ticket in seat.tickets.values():
                    spawn(self._load(seat, worker, ticket))
                self._deal()

    def _on_lost(self, seat: _Seat, worker: Worker, lost: WorkerLost) -> None:
        if seat.worker is not worker or self._stopped:
            return
        tickets = list(seat.tickets.values())
        seat.worker, seat.tickets, seat.reads_in_flight = None, {}, 0
        self._deaths.update(ticket.number for ticket in tickets)
        suspect = max(tickets, key=lambda ticket: self._deaths[ticket.number])
        message = f"worker {seat.number} {lost}. Its oldest batch was {self._name(suspect)}"
        if not self._crew.workplace.elastic:
            self._fail(RuntimeError(message))
        elif self._deaths[suspect.number] >= MOST_DEATHS:
            self._fail(RuntimeError(f"{message}, under which {MOST_DEATHS} workers have died"))
        else:
            self._undealt[:0] = tickets
            spawn(self._fill(seat))
            self._deal()

    def _fail(self, error: BaseException) -> None:
        if not self._broken:
            self._broken, self._fatal = True, error
            self._deal()

    async def _close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        self._shipping, self._undealt, self._unanswered = None, [], {}
        closing = [spawn(self._leave(seat, seat.worker)) for seat in self._seats if seat.worker]
        done: set[asyncio.Task[Exception | None]] = set()
        if closing:  # a worker may be stuck, which matters only if the dataset has yet to exit
            done, _ = await asyncio.wait(closing, timeout=None if self._has_exit else GRACE)
        if self._owns_crew:
            await self._crew.dismiss()
        if errors := [error for task in done if (error := task.result()) is not None]:
            self._closed.set_exception(errors[0])
        else:
            self._closed.set_result(None)

    async def _leave(self, seat: _Seat, worker: Worker) -> Exception | None:
        seat.tickets, seat.worker = {}, None
        try:
            await self._ask(seat, worker, "close", None)
        except Exception as error:
            return None if isinstance(error, WorkerLost) else error
        return None
