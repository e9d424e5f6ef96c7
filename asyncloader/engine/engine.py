"""Routing each sample through its steps, and each batch to its end."""

import asyncio
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import repeat
from time import perf_counter
from types import CoroutineType
from typing import Any, Concatenate, ParamSpec

from asyncloader.collate import CollateError
from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.async_stage import Readers
from asyncloader.engine.batch import MISSING, PendingBatch, Work
from asyncloader.engine.contexts import Hold
from asyncloader.engine.errors import Namer, add_note, drop_frames, hint_at_missing_await
from asyncloader.engine.messages import BatchRequest, BatchResult, Failure, LoadSpec
from asyncloader.engine.placement import (
    OUR_COLLATES,
    collates_in_place,
    collating_threads,
    decoding_threads,
)
from asyncloader.engine.replacing import choose_replacements
from asyncloader.engine.thread_stage import Decoders
from asyncloader.runtime.loop import on_loop, running_loop
from asyncloader.runtime.sample import WHOLE_BATCH, SampleContext, current_sample
from asyncloader.runtime.threads import raisable

P = ParamSpec("P")
_Method = Callable[Concatenate["Engine", PendingBatch, P], None]


def _failing_the_batch(method: _Method[P]) -> _Method[P]:
    """An error in the engine's own work goes to the consumer, who would otherwise wait for ever."""

    def call(
        engine: "Engine", assembly: PendingBatch, /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        try:
            method(engine, assembly, *args, **kwargs)
        except Exception as error:
            engine._abort(assembly, error, "while putting a batch together")

    return call


class Engine:
    """Turns tickets into results, which it passes to `emit` on whichever thread finished them.

    Reads run on `loop`; coroutines that users' transforms and collate functions return are awaited
    on `user_loop`. Every method may be called from any thread.
    """

    def __init__(
        self,
        job: LoadSpec,
        recipe: Recipe,
        emit: Callable[[BatchResult], None],
        loop: asyncio.AbstractEventLoop,
        user_loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._job = job
        self._recipe = recipe
        self._is_stream = job.is_stream
        self._emit = emit
        self._loop = loop
        self._namer = Namer(job, recipe)
        self._unfinished: dict[int, PendingBatch] = {}
        self._cancelled = self._has_read = False
        self._decoders = Decoders(*decoding_threads(job, recipe), self._run_step, job.in_order)
        self._collators = Decoders(*collating_threads(job, recipe), self._run_step, job.in_order)
        self._readers = Readers(
            loop,
            user_loop,
            width=lambda: job.concurrency or recipe.width(),
            on_read=self._on_read,
            on_awaited=self._accept,
            on_error=self._on_error,
            on_cancelled=self._on_cancelled,
        )
        self._hold = Hold(recipe.contexts, loop) if recipe.contexts else None

    def submit(self, ticket: BatchRequest) -> None:
        assembly = self._unfinished[ticket.number] = PendingBatch(ticket)
        if self._cancelled:
            self._on_cancelled()
        elif self._hold:
            self._hold.entered.add_done_callback(functools.partial(self._begin_inside, assembly))
        else:
            self._begin(assembly)

    def width(self) -> int:
        """How many samples are worth working on at once."""
        if self._has_read:
            return self._job.concurrency or self._recipe.width()
        return self._decoders.threads

    def reads_in_flight(self) -> int:
        return self._readers.active

    def awaiting(self, number: int) -> str:
        """What a ticket is still waiting for, in words."""
        if self._hold and not self._hold.entered.done():
            return "the dataset's __aenter__"
        assembly = self._unfinished.get(number)
        slots = assembly.missing_slots() if assembly else ()
        return self._namer.name(assembly, slots) if assembly and slots else "collating"

    def stop(self) -> None:
        """Start nothing more and cancel what can be cancelled. Never blocks, and takes no lock."""
        self._unfinished = {}
        for stage in self._readers, self._decoders, self._collators:
            stage.stop()
        if self._hold:
            self._readers.after_ending(self._hold.release)

    async def closed(self) -> None:
        """After `stop`, wait for the reads to end and the dataset to be exited."""
        # Idle workers on another loop are not worth the trip: nobody here can see them.
        in_sight = self._readers.active or self._loop is running_loop()
        if self._readers.host and in_sight and not self._loop.is_closed():
            await on_loop(self._loop, asyncio.wait([self._readers.host]))
        if self._hold:
            await self._hold.aclose()

    # From a ticket to work for the stages.

    def _begin_inside(self, assembly: PendingBatch, entered: "Future[None]") -> None:
        if error := entered.exception():
            self._abort(assembly, error)
        else:
            self._begin(assembly)

    def _begin(self, assembly: PendingBatch, bulk: bool = True) -> None:
        recipe = (bulk and self._job.batched and self._recipe.bulk) or self._recipe
        slots = range(len(assembly.positions) if recipe is self._recipe else 1)
        assembly.recipe, assembly.samples = recipe, [MISSING] * len(slots)
        self._launch(assembly, slots, assembly.ticket.indices)

    def _launch(self, assembly: PendingBatch, slots: Sequence[int], indices: Any) -> None:
        recipe = assembly.recipe
        assembly.countdown = list(range(len(slots)))
        try:
            items = self._locate(assembly.ticket, recipe, indices)
            must_read = recipe.must_read(items)
        except Exception as error:
            if len(slots) == 1:
                return self._on_error(assembly, slots[0], error)
            slots, items = self._locate_singly(assembly, slots)
            must_read = recipe.must_read(items)
        work = zip(repeat(assembly), slots, items)
        if must_read:
            self._has_read = True
            assembly.costs.read_calls += len(slots)
            self._readers.add(work)
        elif recipe.is_light(len(indices)):
            self._run_here(list(work))
        else:
            self._decoders.add(work)
        return None

    def _locate(self, ticket: BatchRequest, recipe: Recipe, indices: Any) -> Sequence[Any]:
        if recipe is not self._recipe or not self._is_stream:
            return recipe.locate(indices)
        ticket.items = ticket.items or recipe.locate(indices)
        return ticket.items

    def _locate_singly(
        self, assembly: PendingBatch, slots: Sequence[int]
    ) -> tuple[list[int], list[Any]]:
        """Find the index that spoiled a batch's look-up, and keep the others."""
        found = {}
        for slot in slots:
            try:
                (found[slot],) = assembly.recipe.locate([assembly.index_at(slot)])
            except Exception as error:
                self._on_error(assembly, slot, error)
        return list(found), list(found.values())

    # One sample's way.

    def _on_read(self, assembly: PendingBatch, slot: int, raw: Any) -> None:
        if assembly.recipe.decodes:
            self._decoders.add([(assembly, slot, raw)])
        else:  # as `_accept`, without the call: this is the hottest path
            assembly.samples[slot] = raw
            if not assembly.countdown.pop():
                self._settle(assembly)

    def _run_here(self, work: list[Work]) -> None:
        cursor = SampleContext()
        token = current_sample.set(cursor)
        try:
            for step in work:
                self._run_step(cursor, step)
        finally:
            current_sample.reset(token)

    def _run_step(self, cursor: SampleContext, work: Work) -> None:
        assembly, slot, raw = work
        cursor.scope, cursor.slot = assembly, slot
        started = perf_counter()
        try:
            if slot == WHOLE_BATCH:
                value = self._job.collate_fn(raw) if self._job.collate_fn else raw
                assembly.costs.collate = perf_counter() - started
            else:
                value = assembly.recipe.decode(raw)
                assembly.costs.decodes.append(perf_counter() - started)
        except BaseException as error:
            on_main = threading.current_thread() is threading.main_thread()
            if isinstance(error, KeyboardInterrupt) and on_main:
                raise
            return self._on_error(assembly, slot, error)
        if type(value) is CoroutineType:
            return self._readers.add_coroutine(assembly, slot, value)
        return self._accept(assembly, slot, value)

    def _accept(self, assembly: PendingBatch, slot: int, value: Any) -> None:
        if slot == WHOLE_BATCH:
            self._finish(assembly, value, len(assembly.positions) - len(assembly.errors))
        else:
            assembly.samples[slot] = value
            if not assembly.countdown.pop():
                self._settle(assembly)

    @_failing_the_batch
    def _on_error(self, assembly: PendingBatch, slot: int, error: BaseException) -> None:
        error = raisable(error)
        tolerated = self._job.on_error != "raise" and isinstance(error, Exception)
        everything = range(len(assembly.positions))
        if slot == WHOLE_BATCH:
            kept = [slot for slot in everything if slot not in assembly.errors]
            if isinstance(error, CollateError) and max(error.slots, default=len(kept)) < len(kept):
                kept = [kept[slot] for slot in error.slots]
            self._abort(assembly, error, f"while collating {self._namer.name(assembly, kept)}")
        elif assembly.recipe is self._recipe:
            add_note(error, f"while loading {self._namer.name(assembly, [slot])}")
            hint_at_missing_await(error)
            if not tolerated:
                assembly.failures = [(slot, Failure(self._namer.key(assembly, slot), error))]
                return self._abort(assembly, error)
            drop_frames(error)
            assembly.errors[slot] = error
            self._accept(assembly, slot, None)
        elif tolerated or assembly.recipe.collates:
            self._begin(assembly, bulk=False)  # to find the samples that are at fault
        else:
            self._abort(assembly, error, f"while loading {self._namer.name(assembly, everything)}")
        return None

    # One batch's end.

    @_failing_the_batch
    def _settle(self, assembly: PendingBatch) -> None:
        """Every slot has its sample or its error."""
        if assembly.recipe is not self._recipe:
            (samples,) = assembly.samples
            if assembly.recipe.collates:
                return self._finish(assembly, samples, len(assembly.positions))
            miscounted = isinstance(samples, list) and len(samples) != len(assembly.positions)
            if miscounted and self._job.collate_fn in OUR_COLLATES:
                wrong = f"__getitems__ gave {len(samples)} samples for {len(assembly.positions)}"
                return self._on_error(assembly, 0, ValueError(f"{wrong} indices"))
            assembly.samples = samples
        elif errors := assembly.errors:
            failed = sorted(errors)
            assembly.failures += [
                (s, Failure(self._namer.key(assembly, s), errors[s])) for s in failed
            ]
            if self._job.on_error == "replace":
                return self._replace(assembly, failed)
            assembly.samples = [s for slot, s in enumerate(assembly.samples) if slot not in errors]
            if not assembly.samples:
                return self._finish(assembly, None, 0)
        return self._collate(assembly)

    def _replace(self, assembly: PendingBatch, failed: list[int]) -> None:
        error = assembly.errors[failed[-1]]
        if reason := choose_replacements(assembly, failed):
            return self._abort(assembly, error, f"giving up: {reason}")
        return self._launch(assembly, failed, [assembly.replacements[slot] for slot in failed])

    def _collate(self, assembly: PendingBatch) -> None:
        samples = assembly.samples
        work = [(assembly, WHOLE_BATCH, samples if self._job.batched else samples[0])]
        if collates_in_place(self._job, self._collators.pool, samples):
            self._run_here(work)
        else:
            self._collators.add(work)

    def _finish(self, assembly: PendingBatch, batch: Any, count: int) -> None:
        assembly.costs.threads = self._decoders.threads
        number, costs = assembly.ticket.number, assembly.costs
        assembly.samples = []
        if self._unfinished.pop(number, None):
            self._emit(
                BatchResult(number, batch, count, None, assembly.failures, assembly.counters, costs)
            )

    def _abort(self, assembly: PendingBatch, error: BaseException, note: str = "") -> None:
        if self._unfinished.pop(assembly.ticket.number, None):
            error = add_note(error, note) if note else error
            self._emit(BatchResult(assembly.ticket.number, error=error, failures=assembly.failures))

    def _on_cancelled(self) -> None:
        self._cancelled = True
        self._readers.stop()
        for assembly in list(self._unfinished.values()):
            self._abort(assembly, RuntimeError("the loader's tasks were cancelled from outside"))
