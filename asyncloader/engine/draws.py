"""Foreign steps that draw from `random`, `numpy.random` or torch.

Those generators are the training step's too. So such a step runs one call at a time while the
consumer waits, with the generators seeded for its sample and put back afterwards. Every foreign
step starts an epoch that way, on trial. One that draws nothing is then set free, unless its code
names a generator: it may draw rarely, or in the tasks that it starts, which are then seeded too.
"""

import asyncio
import contextlib
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from time import perf_counter
from types import CoroutineType, coroutine
from typing import Any

from asyncloader.engine.consumer import CallPart, Consumer
from asyncloader.engine.drawing_code import may_draw
from asyncloader.engine.route import NotNow
from asyncloader.engine.spawning import AnyCoroutine, RunOnThread, wrapping_spawned
from asyncloader.runtime import global_generators
from asyncloader.runtime.awaitables import Unawaited
from asyncloader.runtime.global_generators import PATIENCE, Claim, State
from asyncloader.runtime.loop import running_loop
from asyncloader.runtime.sample import current_sample, sample_seed
from asyncloader.runtime.steps import Step, run_foreign_code
from asyncloader.runtime.threads import Executor

_LONGEST_TRIAL = 0.1  # seconds of calls, if the first batch takes longer
_TRIAL_SHARE = 0.02  # of the time since a step's last trial, so that short epochs pay little
_MANY_TRIALS = 16
_SHORTEST_TRIAL = 0.002  # seconds; after many trials, as in a service, a shorter one is skipped


@dataclass
class _Record:
    """What the process has learnt about a callable."""

    draws: bool = False
    tried_at: float = -1e9
    seconds_a_call: float = 0.0
    trials_passed: int = 0


_records: dict[int, _Record] = {}


def _record_of(step: Step) -> _Record:
    code = getattr(step.function, "__self__", step.function) if step.owner is None else step.owner
    key = hash((id(code), getattr(step.function, "__name__", None)))
    if key not in _records:
        try:
            weakref.finalize(code, _records.pop, key, None).atexit = False
        except TypeError:  # its end cannot be seen
            return _Record()
    return _records.setdefault(key, _Record())


class DrawWatch:
    """Seeds one step's calls in one engine, and finds out whether that is needed.

    In a worker there is no consumer to wait for, and every foreign step is seeded.
    """

    def __init__(self, step: Step, consumer: Consumer | None) -> None:
        self.step = step
        self.consumer = consumer
        self.on_free: list[Callable[[bool], None]] = []
        """Each is told whether a call is stuck."""
        self.draws_on_loop = False
        self._record = record = _record_of(step) if consumer else _Record(draws=True)
        self._budget = min(_LONGEST_TRIAL, _TRIAL_SHARE * (perf_counter() - record.tried_at))
        # A verdict lasts while each epoch confirms it: other code's draws may have caused it.
        self.draws, self._is_confirmed = record.draws, consumer is None
        record.draws = False
        is_too_soon = self._budget < max(_SHORTEST_TRIAL, record.seconds_a_call)
        self.is_free = not self.draws and record.trials_passed >= _MANY_TRIALS and is_too_soon
        self.names_generator = not self.is_free and may_draw(step.function)
        if self.names_generator:
            record.draws = self.draws = self._is_confirmed = True
        self._calls, self._seconds = 0, 0.0
        self.running: _SeededCall | None = None
        if consumer and not self.is_free:
            consumer.watches.append(self)
            Claim.claimants.add(self)

    @property
    def name(self) -> str:
        code = self.step.function if self.step.owner is None else self.step.owner
        return str(getattr(code, "__qualname__", type(code).__name__))

    def seeded(self, call: Callable[[Any], Any], number: int) -> Callable[[Any], Any]:
        """`call`, drawing the numbers of its sample's foreign step `number`."""
        suffix = f"/{number}" if number else ""

        async def call_async(value: Any) -> Any:
            return await _SeededCall(self, "read" + suffix).follow(call(value))

        def call_plain(value: Any) -> Any:
            if self.is_free:
                return call(value)
            result = _SeededCall(self, "call" + suffix).run(lambda: call(value), finishes=True)
            if type(result) is CoroutineType:
                return _follow_later(_SeededCall(self, "await" + suffix), Unawaited(result))
            return result

        return call_async if self.step.where.is_async else call_plain

    def observe(self, drew: bool, seconds: float, finished: bool) -> None:
        self._calls, self._seconds = self._calls + finished, self._seconds + seconds
        if drew:
            self._record.draws = self.draws = self._is_confirmed = True
        elif self._calls and self._seconds > self._budget:
            self._set_free()

    def after_batch(self) -> None:
        """The consumer is getting a batch, which ends the trial of a step that has run."""
        if self._calls:
            self._set_free()

    def check_for_stuck_call(self) -> None:
        """A call that waits for the step's other calls, say, must not be waited for alone."""
        if self.running and self.running.claim.seems_stuck():
            self.abandon_call_on_trial()
            self._set_free(stuck=True)

    def abandon_call_on_trial(self) -> None:
        if self.running and not self.draws:
            self.running.abandon()

    def _set_free(self, stuck: bool = False) -> None:
        if not (self.draws or self.is_free):
            self.is_free = True
            self._record.tried_at = perf_counter()
            self._record.trials_passed += 1
            self._record.seconds_a_call = self._seconds / max(self._calls, 1)
            assert self.consumer
            with contextlib.suppress(ValueError):
                self.consumer.watches.remove(self)
            Claim.claimants.discard(self)
            for callback in self.on_free:
                callback(stuck)
            self.consumer.gate.opened.set()


async def _follow_later(call: "_SeededCall", pending: Unawaited) -> Any:
    return await call.follow(pending.awaitable)


async def _follow_child(call: "_SeededCall", pending: Unawaited) -> Any:
    Claim.run_within(call.claim.outer)  # not within its parent's, which it would then share
    return await call.follow(pending.awaitable)


class _SeededCall:
    """One call's own state of the generators, which is in force for each stretch that it runs."""

    def __init__(self, watch: DrawWatch, purpose: str, seed: int | None = None) -> None:
        if seed is None:
            context = current_sample.get()
            assert context.batch
            seed = sample_seed(context.batch, context.slot)
        self._seed = seed
        self.claim = Claim(watch.consumer)
        self._watch, self._purpose = watch, purpose
        self._consumer = watch.consumer
        self._seeds = global_generators.seeds_for(seed, purpose)
        self._own: State | None = None
        self._has_begun = self._is_letting_go = self._is_orphan = False
        self._children: list[_SeededCall] = []
        self._spawned: Counter[str] = Counter()
        self._consumers_state: list[State | None] = []  # whoever pops it puts it back

    def run(self, function: Callable[[], Any], finishes: bool) -> Any:
        """Call a plain function on this thread, or raise `NotNow`."""
        consumer = self._consumer
        # A stretch on the loop cannot meet a training step that holds the loop. A thread can.
        if consumer and not consumer.gate.try_enter(self, "plain", self._is_overdue()):
            raise NotNow
        self.claim.acquire(may_nest=finishes)  # or it would meet the stretch that sent it here
        self._swap_in()
        started, self._watch.running = perf_counter(), self
        try:
            result = function()
            finishes = finishes and type(result) is not CoroutineType
            return result
        finally:
            self._swap_out("plain", started, finishes)

    @coroutine
    def follow(self, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await, with the generators swapped in for each stretch between two suspensions."""
        stretches = awaitable.__await__()
        advance: Callable[[Any], Any] = stretches.send
        value: Any = None
        token = run_foreign_code.set(self._run_on_thread)
        try:
            while True:
                seeded = False
                try:
                    while not (self._is_free() or (seeded := self._try_enter())):
                        if self._is_letting_go or isinstance(value, BaseException):
                            break
                        yield from self._wait(self._may_pass_closed_gate()).__await__()
                except BaseException as error:
                    advance, value = stretches.throw, self._noted(error)
                    continue
                started, finished = perf_counter(), True
                try:
                    if seeded and self._watch.names_generator:
                        with wrapping_spawned(self._seeded_task, self._seeded_thread_call):
                            signal, finished = advance(value), False
                    else:
                        signal, finished = advance(value), False
                except StopIteration as done:
                    return done.value
                finally:
                    if seeded:
                        self._swap_out("stretch", started, finished)
                try:
                    advance, value = stretches.send, (yield signal)
                except BaseException as error:
                    advance, value = stretches.throw, self._noted(error)
        finally:
            self._end()
            with contextlib.suppress(ValueError):  # the collector closes it from another context
                run_foreign_code.reset(token)

    def _seeded_task(self, coroutine: AnyCoroutine) -> AnyCoroutine:
        child = self._child(getattr(coroutine, "__qualname__", "task"))
        child.claim.outer = self.claim.outer
        return _follow_child(child, Unawaited(coroutine))

    def _seeded_thread_call(self, run: RunOnThread, function: Callable[[], Any]) -> AnyCoroutine:
        return self._child("thread")._run_with(run, function)

    def _child(self, name: str) -> "_SeededCall":
        """Counted by name, so that a task that a library starts only at times changes no seed."""
        self._spawned[name] += 1
        child = _SeededCall(
            self._watch, f"{self._purpose}/{name}/{self._spawned[name]}", self._seed
        )
        child._has_begun = True
        if self._consumer:
            self._consumer.gate.suspended.add(child)
        self._children.append(child)
        return child

    def _end(self) -> None:
        """A task that outlives its sample, such as a connection's, is no longer seeded."""
        for child in self._children:
            child._is_orphan = True
            child._end()
        if self._consumer and self in self._consumer.gate.suspended:
            self._consumer.gate.suspended.discard(self)
            self._leave_gate("stretch")

    def _is_free(self) -> bool:
        return self._watch.is_free or self._is_orphan

    def _noted(self, error: BaseException) -> BaseException:
        """A call that the consumer's leaving has cancelled is not held back in its clean-up."""
        self._is_letting_go |= bool(self._consumer and self._consumer.gate.is_abandoned)
        return error

    def abandon(self) -> None:
        """Give the consumer its generators back in the middle of a call, unless that has drawn."""
        if self._consumers_state:
            state = global_generators.save()
            if global_generators.were_drawn_from(self._seeds):
                global_generators.restore(state)
                self._watch.observe(drew=True, seconds=0.0, finished=False)
            else:
                self._give_back()
                self.claim.give_up()
                self._leave_gate("plain")

    async def _run_on_thread(self, executor: Executor, function: Callable[[], Any]) -> Any:
        return await self._run_with(executor.run, function)

    async def _run_with(self, run: RunOnThread, function: Callable[[], Any]) -> Any:
        while not (self._is_free() or self._is_letting_go):
            try:
                return await run(self.run, function, False)
            except NotNow:
                await self._wait(self._is_overdue())
        return await run(function)

    def _may_pass_closed_gate(self) -> bool:
        return self._consumer is None or not self._consumer.may_be_drawing() or self._is_overdue()

    def _is_overdue(self) -> bool:
        return bool(self._has_begun and self._consumer and self._consumer.has_been_away_long())

    def _try_enter(self) -> bool:
        may_pass = self._may_pass_closed_gate()
        if self._consumer and not self._consumer.gate.try_enter(self, "stretch", may_pass):
            return False
        if not self.claim.acquire(blocking=self._consumer is None):
            self._leave_gate("stretch")
            return False
        if self._consumer and not self._has_begun:
            self._has_begun = True
            self._consumer.gate.suspended.add(self)
        self._swap_in()
        return True

    async def _wait(self, may_pass: bool) -> None:
        assert self._consumer
        gate = self._consumer.gate
        count = gate.opened.count
        if gate.is_open or (gate.closing_since and self._has_begun) or may_pass:
            await asyncio.sleep(0.001)  # for a call on a thread to end
        else:
            await gate.opened.wait(count, PATIENCE / 4 if self._has_begun else None)

    def _swap_in(self) -> None:
        self._consumers_state.append(global_generators.save() if self._consumer else None)
        if self._own is None or self._own.torch is None:  # torch may have been imported since
            global_generators.seed(self._seeds)
        if self._own:
            global_generators.restore(self._own)

    def _swap_out(self, part: CallPart, started: float, finished: bool) -> None:
        watch = self._watch
        if watch.running is self:
            watch.running = None
        try:
            if self._consumers_state:
                own = None if finished else global_generators.save()
                drew = watch._is_confirmed or global_generators.were_drawn_from(self._seeds)
                self._own = own if drew else None
                watch.draws_on_loop |= drew and running_loop() is not None
                self._give_back()
                watch.observe(drew, perf_counter() - started, finished)
        finally:
            self.claim.release()
            self._leave_gate(part)

    def _give_back(self) -> None:
        with contextlib.suppress(IndexError):
            if state := self._consumers_state.pop():
                global_generators.restore(state)

    def _leave_gate(self, part: CallPart) -> None:
        if self._consumer:
            self._consumer.gate.leave(self, part)
