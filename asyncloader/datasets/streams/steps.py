"""The recipe for a stream's maps and filters."""

import enum
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from types import CoroutineType
from typing import Any

from asyncloader.datasets.recipe import Recipe
from asyncloader.runtime.awaitables import Unawaited, is_async, needs_callers_loop


class _Verdict(enum.Enum):
    DROPPED = enum.auto()


DROPPED = _Verdict.DROPPED
"""Stands in for a sample that a filter turned down."""


@dataclass(frozen=True)
class Step:
    function: Callable[[Any], Any]
    filters: bool


class _Light(Recipe):
    def is_light(self, count: int) -> bool:
        return True


class _AllAtOnce(_Light):
    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        return [list(indices)]


class Unchanged(_Light):
    """For records that are samples already."""

    bulk = _AllAtOnce()


class _Item:
    """A record on its way through the steps.

    If a loader pauses and starts it again, no finished step is repeated: a step may well have
    changed the record in place.
    """

    __slots__ = ("done", "lock", "source", "value")

    def __init__(self, source: Any) -> None:
        self.source = self.value = source
        self.done = 0
        self.lock = threading.Lock()

    def advance(self, step: Step, result: Any) -> None:
        self.value = (self.value if result else DROPPED) if step.filters else result
        self.done += 1


class Steps(Recipe):
    """Another recipe, then some steps: async ones on the user's loop, the others on threads."""

    def __init__(self, base: Recipe, steps: Sequence[Step]) -> None:
        self._base = base
        self._leading = 0
        if isinstance(base, Unchanged):
            self._leading = len(list(takewhile(lambda step: is_async(step.function), steps)))
        elif base.decodes:
            steps = [Step(base.decode, filters=False), *steps]
        self._steps = steps
        self.decodes = self.may_block = self._leading < len(steps)
        self.on_caller_loop = base.on_caller_loop or any(
            needs_callers_loop(step.function) for step in steps[: self._leading]
        )

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        return list(map(_Item, self._base.locate(indices)))

    def must_read(self, items: Sequence[_Item]) -> bool:
        return bool(self._leading) or self._base.must_read([item.source for item in items])

    async def read(self, item: _Item) -> Any:
        if not (self._leading or item.done):
            item.value = await self._base.read(item.source)
        for step in self._steps[item.done : self._leading]:
            if item.value is not DROPPED:
                item.advance(step, await step.function(item.value))
        return item if self.decodes else item.value

    def decode(self, raw: _Item) -> Any:
        with raw.lock:  # a stopped run's call may still be under way
            for step in self._steps[raw.done :]:
                if raw.value is DROPPED:
                    break
                result = step.function(raw.value)
                if type(result) is CoroutineType:
                    return self._continue(raw, step, Unawaited(result))
                raw.advance(step, result)
        return raw.value

    def describe(self, index: Any) -> str:
        return self._base.describe(index)

    def fingerprint(self) -> str:
        return self._base.fingerprint()

    async def _continue(self, item: _Item, step: Step, pending: Unawaited) -> Any:
        item.advance(step, await pending.awaitable)
        if item.done == len(self._steps):
            return item.value
        value = await self.pool().run(self.decode, item)
        return await value if type(value) is CoroutineType else value
