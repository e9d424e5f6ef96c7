"""Sending each sample along its steps, and bringing each batch to its end."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import repeat
from time import perf_counter
from typing import Any

from asyncloader.collate import (
    CollateError,
    concat_collate,
    default_collate,
    default_convert,
    pad_collate,
)
from asyncloader.collate.nesting import size_of
from asyncloader.collate.tensors import with_tensors
from asyncloader.datasets.recipe import Group, Recipe, Steps
from asyncloader.engine.async_stage import AsyncStage
from asyncloader.engine.batch import MISSING, PendingBatch
from asyncloader.engine.consumer import Consumer
from asyncloader.engine.dead_links import DeadLinks
from asyncloader.engine.errors import Namer, hint_at_missing_await, lighten
from asyncloader.engine.for_device import for_device
from asyncloader.engine.libraries import seed_other_libraries
from asyncloader.engine.messages import BatchRequest, BatchResult, Emit, Failure, LoadSpec
from asyncloader.engine.placement import LoopFor, Stages
from asyncloader.engine.route import Callbacks, run_here
from asyncloader.engine.together import holding_up
from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.epoch_reads import EpochReads
from asyncloader.runtime.loop import running_loop
from asyncloader.runtime.notes import add_note
from asyncloader.runtime.sample import WHOLE_BATCH
from asyncloader.runtime.steps import MOST_INLINE_BYTES, Step, Where
from asyncloader.runtime.threads import cpu_pool, raisable
from asyncloader.storage.errors import ReadError

_OUR_COLLATES = (default_collate, None, default_convert, pad_collate, concat_collate)
_BYTES_A_SAMPLE = 2048  # copied in the time that collating spends on a sample besides
_OWN_FAULT = "while putting a batch together"

_Callback = Callable[[PendingBatch, int, Any], None]


class Engine:
    """Turns requests into results, which it passes to `emit` on whichever thread finished them.

    Every method may be called from any thread.
    """

    def __init__(
        self,
        spec: LoadSpec,
        recipe: Recipe,
        emit: Emit,
        consumer: Consumer,
        loop_for: LoopFor,
        in_worker: bool = False,
    ) -> None:
        self._spec, self._recipe, self._emit = spec, recipe, emit
        seed_other_libraries(in_worker)
        self._reads = EpochReads(spec.on_error != "raise", recipe.host_shares)
        self._stages = Stages(spec, recipe, self._reads, consumer, loop_for, in_worker)
        self._namer = Namer(spec, recipe)
        self._unfinished: dict[int, PendingBatch] = {}
        self._dead_links = DeadLinks(spec, self._reads, self._load_singly, self._skip, self._abort)
        guarded = self._guarded
        self._each_sample = Callbacks(
            self._on_sample, guarded(self._on_sample_error), self._on_full
        )
        self._all_samples = Callbacks(guarded(self._on_all_samples), guarded(self._on_whole_error))
        self._gathered = Callbacks(self._on_collated, guarded(self._load_singly))
        self._collated = Callbacks(self._on_collated, guarded(self._on_collate_error))
        self._for_device = for_device(spec, consumer.allocator)
        self._collate_fn = spec.collate_fn
        if self._for_device and spec.collate_fn and spec.collate_fn in _OUR_COLLATES:
            self._collate_fn = self._for_device.function(spec.collate_fn)
        self._collating_steps = _collating_steps(spec, recipe, self._collate_fn)
        self._is_on_demand = spec.on_demand
        self._contexts = recipe.all_contexts()
        self._hosts, self._loop_for = consumer.hosts, loop_for
        self._entered = self._enter() if self._contexts else None
        self._held: list[PendingBatch] = []

    def submit(self, request: BatchRequest) -> None:
        batch = self._unfinished[request.number] = PendingBatch(request, self._reads)
        if self._entered:
            self._held.append(batch)
            self._entered.add_done_callback(self._begin_held)
        else:
            self._begin(batch)

    def concurrency(self) -> int:
        """How many samples are worth working on at once."""
        reads = [stage.concurrency() for stage in self._stages.async_stages()]
        return max(reads, default=0) or self._stages.thread_count

    def reads_in_flight(self) -> int:
        return sum(stage.in_flight for stage in self._stages.async_stages())

    def awaiting(self, number: int) -> str:
        """What a request is still waiting for, in words."""
        if self._entered and not self._entered.done():
            return "the dataset's __aenter__"
        batch = self._unfinished.get(number)
        if batch and (sample := holding_up(batch)):
            return f"{self._namer.name(sample[0], [sample[1]])}, and the samples loaded with it"
        slots = batch.missing_slots() if batch else ()
        return self._namer.name(batch, slots) if batch and slots else "collating"

    def pause(self) -> None:
        """Start nothing more, and cancel the reads. Never blocks, and takes no lock."""
        self._stages.pause()
        self._entered = self._entered and Future()

    def resume(self) -> bool:
        """Go on from where each sample has got to."""
        if self._contexts:
            self._entered = self._enter()
            self._entered.add_done_callback(functools.partial(self._begin_held, resumes=True))
        else:
            self._stages.resume()
        return True

    def stop(self) -> None:
        self.pause()
        self._unfinished, self._held = {}, []
        self._stages.clear()

    async def closed(self) -> None:
        """Its tasks are the hosts', which whoever owns the `Consumer` waits for."""

    # From a request to work for the stages.

    def _enter(self) -> "Future[None]":
        return self._hosts.on(self._loop_for(Where.CALLER_LOOP)).enter(self._contexts)

    def _begin_held(self, entered: "Future[None]", resumes: bool = False) -> None:
        if entered is not self._entered:  # it has been paused meanwhile
            return
        if error := entered.exception():
            for batch in list(self._unfinished.values()):
                self._abort(batch, raisable(error))
            return
        if resumes:
            self._stages.resume()
        while self._held:
            try:
                batch = self._held.pop(0)
            except IndexError:
                return
            self._guarded(lambda batch, *_: self._begin(batch))(batch, 0, None)

    def _begin(self, batch: PendingBatch) -> None:
        try:
            whole = self._recipe.plan_whole(batch.request.indices) if self._spec.batched else None
        except Exception:  # the index that is at fault is found below
            whole = None
        if whole is None:
            return self._load_singly(batch)
        callbacks = self._gathered if whole.collates else self._all_samples
        if whole.collates and self._for_device:
            whole = whole._replace(steps=self._for_device.steps(whole.steps))
        return self._start(batch, [0], [whole.item], whole.steps, callbacks)

    def _load_singly(self, batch: PendingBatch, _: int = 0, error: Any = None) -> None:
        """Also after an error in loading a batch whole, to find the samples that are at fault."""
        batch.samples = [MISSING] * len(batch.positions)
        self._load(batch, range(len(batch.positions)), batch.request.indices)

    def _load(self, batch: PendingBatch, slots: Sequence[int], indices: Any) -> None:
        batch.countdown = list(range(len(slots)))
        try:
            groups = self._recipe.plan(indices)
        except Exception:
            groups = [group for slot in slots for group in self._plan_one(batch, slot)]
        else:
            if type(slots) is not range:
                groups = [group._replace(slots=[slots[s] for s in group.slots]) for group in groups]
        for group_slots, items, steps in groups:
            self._start(batch, group_slots, items, steps, self._each_sample)

    def _plan_one(self, batch: PendingBatch, slot: int) -> list[Group]:
        """Find out whether this is the index that spoiled its batch's look-up."""
        try:
            (group,) = self._recipe.plan([batch.index_at(slot)])
        except Exception as error:
            self._each_sample.on_error(batch, slot, error)
            return []
        return [group._replace(slots=[slot])]

    def _start(
        self,
        batch: PendingBatch,
        slots: Sequence[int],
        items: Sequence[Any],
        steps: Steps,
        callbacks: Callbacks,
    ) -> None:
        if not steps:
            for slot, item in zip(slots, items, strict=True):
                callbacks.on_done(batch, slot, item)
            return
        node = self._stages.route(steps, callbacks)
        works = zip(repeat(batch), slots, repeat(node), items)
        if node.stage is None:
            run_here(works)
        else:
            if type(node.stage) is AsyncStage:
                batch.costs.read_calls += len(slots)
            node.stage.add(works)

    # One sample's end.

    def _on_sample(self, batch: PendingBatch, slot: int, sample: Any) -> None:
        batch.samples[slot] = sample
        if not batch.countdown.pop():
            self._on_full(batch)

    def _on_full(self, batch: PendingBatch) -> None:
        try:
            self._settle(batch)
        except Exception as error:
            self._abort(batch, error, _OWN_FAULT)

    def _on_sample_error(self, batch: PendingBatch, slot: int, error: BaseException) -> None:
        error = add_note(raisable(error), f"while loading {self._namer.name(batch, [slot])}")
        hint_at_missing_await(error)
        raises = self._spec.on_error == "raise"
        is_outage = isinstance(error, ReadError) and error.is_outage
        if not isinstance(error, Exception) or is_outage or (raises and not self._spec.live):
            return self._abort(batch, error)
        if not raises:
            lighten(error)
        batch.errors[slot] = error
        return self._on_sample(batch, slot, None)

    # One batch's end.

    def _on_all_samples(self, batch: PendingBatch, slot: int, samples: Any) -> None:
        miscounted = isinstance(samples, list) and len(samples) != len(batch.positions)
        if miscounted and self._spec.collate_fn in _OUR_COLLATES:
            wrong = f"__getitems__ gave {len(samples)} samples for {len(batch.positions)} indices"
            return self._on_whole_error(batch, slot, ValueError(wrong))
        batch.samples = samples
        return self._collate(batch, samples)

    def _on_whole_error(self, batch: PendingBatch, _: int, error: BaseException) -> None:
        error = raisable(error)
        if self._spec.on_error != "raise" and isinstance(error, Exception):
            return self._load_singly(batch)
        everything = range(len(batch.positions))
        return self._abort(batch, error, f"while loading {self._namer.name(batch, everything)}")

    def _settle(self, batch: PendingBatch) -> None:
        """Every slot has its sample or its error."""
        if batch.checked_batch:
            return self._dead_links.end_check(batch, batch.checked_batch)
        samples = batch.samples
        if errors := batch.errors:
            failed = sorted(errors)
            batch.failures += [(s, Failure(self._namer.key(batch, s), errors[s])) for s in failed]
            if self._spec.on_error == "replace":
                if reason := batch.choose_replacements(failed):
                    return self._abort(batch, errors[failed[-1]], f"giving up: {reason}")
                return self._load(batch, failed, [batch.replacements[slot] for slot in failed])
            if not (samples := [s for slot, s in enumerate(samples) if slot not in errors]):
                return self._dead_links.on_all_failed(batch)
        if self._dead_links.run_length:
            self._dead_links.end_run()
        return self._collate(batch, samples)

    def _skip(self, batch: PendingBatch) -> None:
        self._on_collated(batch, WHOLE_BATCH, None)

    def _collate(self, batch: PendingBatch, samples: Any) -> None:
        spec, value = self._spec, samples if self._spec.batched else samples[0]
        if not self._collating_steps:
            return self._on_collated(batch, WHOLE_BATCH, value)
        if spec.collate_fn not in _OUR_COLLATES:
            batch.costs.sample_bytes = size_of(samples)
        elif collates_in_place(samples, self._is_on_demand):
            return self._collate_here(batch, value)
        node = self._stages.route(self._collating_steps, self._collated)
        assert node.stage
        return node.stage.hand_over((batch, WHOLE_BATCH, node, value))

    def _collate_here(self, batch: PendingBatch, samples: Any) -> None:
        """Ours draw nothing and are not async, so they need no step."""
        assert self._collate_fn
        started = perf_counter()
        try:
            collated = self._collate_fn(samples)
        except Exception as error:
            return self._on_collate_error(batch, WHOLE_BATCH, error)
        batch.costs.collate = perf_counter() - started
        return self._on_collated(batch, WHOLE_BATCH, collated)

    def _on_collate_error(self, batch: PendingBatch, _: int, error: BaseException) -> None:
        kept = [slot for slot in range(len(batch.positions)) if slot not in batch.errors]
        if isinstance(error, CollateError) and max(error.slots, default=len(kept)) < len(kept):
            kept = [kept[slot] for slot in error.slots]
        self._abort(batch, raisable(error), f"while collating {self._namer.name(batch, kept)}")

    def _on_collated(self, batch: PendingBatch, _: int, collated: Any) -> None:
        number, costs = batch.request.number, batch.costs
        batch.samples, batch.ended, costs.threads = (), True, self._stages.thread_count
        if self._unfinished.pop(number, None):
            count = len(batch.positions) - len(batch.errors)
            failures = batch.failures
            result = BatchResult(number, collated, count, None, failures, batch.counters, costs)
            result.has_links = bool(failures) and self._reads.has_links()
            result.has_many_hosts = self._reads.skips and self._reads.has_many_hosts()
            self._emit(result)

    def _guarded(self, callback: _Callback) -> _Callback:
        """An error in the engine's own work goes to the consumer, or it would wait for ever."""

        def call(batch: PendingBatch, slot: int, value: Any) -> None:
            try:
                callback(batch, slot, value)
            except Exception as error:
                self._abort(batch, error, _OWN_FAULT)

        return call

    def _abort(self, batch: PendingBatch, error: BaseException, note: str = "") -> None:
        """Of several threads that fail at once, the one that takes the batch out reports."""
        batch.ended = True
        if self._unfinished.pop(batch.request.number, None):
            error = add_note(error, note) if note else error
            result = BatchResult(batch.request.number, error=error, counters=batch.counters)
            if self._spec.on_error != "raise":
                result.failures = tuple(batch.failures)
            self._emit(result)


def _collating_steps(spec: LoadSpec, recipe: Recipe, collate: Callable[[Any], Any] | None) -> Steps:
    if collate is None or spec.collate_fn is default_convert:
        return ()
    if spec.collate_fn in _OUR_COLLATES:
        return (Step(collate, Where.CPU),)
    call = with_tensors(collate) if spec.collates_tensors else collate
    if is_async(collate) or not spec.plain:
        where = Where.CPU if (spec.concurrency or 1) > 1 else Where.OWN_THREAD
        where = Where.CALLER_LOOP if is_async(collate) else where
        return (Step(call, where, foreign=True, owner=collate),)
    # It may share state with the plain dataset, so it gets the dataset's thread.
    owners = (step.owner for step in recipe.all_steps() if step.where is Where.ON_DEMAND)
    return (Step(call, Where.ON_DEMAND, foreign=True, owner=next(owners, collate)),)


def collates_in_place(samples: Any, is_on_demand: bool) -> bool:
    """Whether the thread that finished a batch should run one of our collate functions."""
    if (is_on_demand and running_loop() is None) or cpu_pool.is_current():
        return True
    try:
        return len(samples) * (size_of(samples[0]) + _BYTES_A_SAMPLE) <= MOST_INLINE_BYTES
    except (LookupError, TypeError):  # a __getitems__ may return what only its collate_fn knows
        return False
