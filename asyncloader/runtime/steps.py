"""The steps in which a sample is loaded, each with the place where it runs."""

import enum
from asyncio import Semaphore
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import CoroutineType
from typing import Any, TypeVar

from asyncloader.runtime.awaitables import Unawaited, is_async, needs_callers_loop
from asyncloader.runtime.own_thread import own_thread
from asyncloader.runtime.sample import current_sample
from asyncloader.runtime.threads import Executor, blocking_pool, cpu_pool

T = TypeVar("T")

MOST_INLINE_BYTES = 2 << 20
"""So much is copied in about the time that a trip to a thread and back takes."""

_READS_AT_ONCE = 16


class Where(enum.Enum):
    CALLER_LOOP = enum.auto()
    """A user's async code, which may use what belongs to their loop."""
    IO_LOOP = enum.auto()
    """Our own reads, which go on while the caller's loop is blocked."""
    CPU = enum.auto()
    """The shared decoding threads."""
    BLOCKING = enum.auto()
    """Threads for code that may wait as well as compute."""
    OWN_THREAD = enum.auto()
    """One call at a time on the thread of the step's `owner`, which need not be thread-safe."""
    ON_DEMAND = enum.auto()
    """As `OWN_THREAD`, but only as its batch is asked for: it may share state with the consumer."""
    INLINE = enum.auto()
    """Wherever the step before it ran, as it takes less time than a trip to a thread."""

    @property
    def is_async(self) -> bool:
        return self is Where.CALLER_LOOP or self is Where.IO_LOOP


class _Verdict(enum.Enum):
    DROPPED = enum.auto()


DROPPED = _Verdict.DROPPED
"""Stands in for a sample that a filter turned down."""


@dataclass(frozen=True, eq=False)
class Step:
    """`function` takes the value so far and returns the next one, or a coroutine for it.

    Attributes:
        foreign: It is a user's or another library's code, which may draw from a global generator.
        part: The value is a list, or a list of lists, and the step works on this entry alone.
        filters: The result says whether to keep the value.
        owner: The user's object behind it, whose thread runs it in the places that have one.
        for_many: A quicker way to several samples' results, on a decoding thread. It gives None
            for each value that it leaves to `function`. If it raises, that gets them all.
        wants_many: Whether samples should now be brought to this step together. The steps before
            it then use their `for_many` too.
    """

    function: Callable[[Any], Any]
    where: Where
    foreign: bool = False
    part: tuple[int, ...] = ()
    filters: bool = False
    owner: Any = None
    for_many: Callable[[list[Any]], list[Any]] | None = None
    wants_many: Callable[[], bool] | None = None

    def on_part(self, number: int) -> "Step":
        """The same step, for a value that has become entry `number` of a list."""
        return replace(self, part=(number, *self.part))

    def call(self, value: Any) -> Any:
        for number in self.part:
            value = value[number]
        return self.function(value)

    def merge(self, value: Any, result: Any) -> Any:
        """The value after this step, given the value before it and what `call` gave."""
        if self.filters:
            return value if result else DROPPED
        if not self.part:
            return result
        parts, path = value, self.part
        if len(path) > 1:
            for number in path[:-1]:
                parts = parts[number]
        parts[path[-1]] = result
        return value


def foreign_step(function: Callable[[Any], Any], where: Where = Where.CPU) -> Step:
    """A step for a function that a user passed in. `where` holds if it is not async."""
    if not needs_callers_loop(function):
        return Step(function, Where.IO_LOOP)
    return Step(function, Where.CALLER_LOOP if is_async(function) else where, foreign=True)


def steps_of(function: Callable[[Any], Any] | None) -> tuple[Step, ...]:
    """The step for an optional function of the user's, such as a `target_transform`."""
    return () if function is None else (foreign_step(function),)


RunOnThread = Callable[[Executor, Callable[[], Any]], Awaitable[Any]]
run_foreign_code = ContextVar[RunOnThread]("asyncloader.run_foreign_code", default=Executor.run)
"""How `run_steps` reaches a thread. Inside a seeded call, the call's generators go along."""


async def run_steps(steps: Sequence[Step], value: Any) -> Any:
    """Take one value through steps without a loader, as `await dataset[i]` does."""
    remaining = list(steps)

    def run_neighbours() -> Unawaited | None:
        """Run the steps that share the next one's place, up to one that must be awaited."""
        nonlocal value
        first = remaining[0]
        while remaining and _is_neighbour(remaining[0], first):
            step = remaining[0]
            if type(result := step.call(value)) is CoroutineType or step.where.is_async:
                return Unawaited(result)
            value = remaining.pop(0).merge(value, result)
        return None

    while remaining:
        if remaining[0].where is Where.INLINE or remaining[0].where.is_async:
            pending = run_neighbours()
        else:
            run = run_foreign_code.get() if any(s.foreign for s in remaining) else Executor.run
            pending = await run(executor_for(remaining[0]), run_neighbours)
        if pending:
            value = remaining.pop(0).merge(value, await pending.awaitable)
    return value


def _is_neighbour(step: Step, first: Step) -> bool:
    return step.where is Where.INLINE or (
        step.where is first.where and executor_for(step) is executor_for(first)
    )


def executor_for(step: Step) -> Executor:
    if step.where is Where.OWN_THREAD or step.where is Where.ON_DEMAND:
        return own_thread(step.owner)
    return blocking_pool if step.where is Where.BLOCKING else cpu_pool


def within_concurrency(read: Callable[[Any], Awaitable[T]], source: Any) -> Awaitable[T]:
    """One read of one file, which waits while as many are under way as the loader allows."""
    slots = current_sample.get().read_slots
    return read(source) if slots is None else _read_in_slot(slots, read, source)


async def _read_in_slot(slots: Semaphore, read: Callable[[Any], Awaitable[T]], source: Any) -> T:
    async with slots:
        return await read(source)


async def read_together(read: Callable[[Any], Awaitable[Any]], sources: Sequence[Any]) -> list[Any]:
    """A sample's several reads, overlapped. The first error stops the others, and is raised.

    `read` may itself read several files together, so it is what goes through `within_concurrency`.
    """
    import anyio  # it is slow to import, and most programs never get here

    results: list[Any] = [None] * len(sources)
    errors: list[Exception] = []
    waiting = enumerate(sources)

    async def work() -> None:
        try:
            for number, source in waiting:
                results[number] = await read(source)
        except Exception as error:
            errors.append(error)
            readers.cancel_scope.cancel()

    async with anyio.create_task_group() as readers:
        for _ in sources[1:_READS_AT_ONCE]:
            readers.start_soon(work, name="asyncloader.read")
        await work()
    if errors:
        raise errors[0]
    return results
