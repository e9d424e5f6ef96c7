"""The recipe for a stream's maps and filters."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CoroutineType
from typing import Any

from asyncloader.datasets.recipe import Recipe
from asyncloader.runtime.awaitables import Unawaited, is_async


class _Verdict(enum.Enum):
    DROPPED = enum.auto()


DROPPED = _Verdict.DROPPED
"""Stands in for a sample that a filter turned down."""


@dataclass(frozen=True)
class Step:
    function: Callable[[Any], Any]
    filters: bool

    def outcome(self, value: Any, result: Any) -> Any:
        if self.filters:
            return value if result else DROPPED
        return result


class _Light(Recipe):
    def is_light(self, count: int) -> bool:
        return True


class _AllAtOnce(_Light):
    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        return [list(indices)]


class Unchanged(_Light):
    """For records that are samples already."""

    bulk = _AllAtOnce()


class Steps(Recipe):
    """Another recipe, then some steps: async ones on the user's loop, the others on threads."""

    def __init__(self, base: Recipe, steps: Sequence[Step]) -> None:
        self._base = base
        leading = 0
        while isinstance(base, Unchanged) and leading < len(steps):
            if not is_async(steps[leading].function):
                break
            leading += 1
        self._reading, self._decoding = steps[:leading], steps[leading:]
        self.decodes = self.may_block = bool(self._decoding)
        self.on_caller_loop = base.on_caller_loop or bool(leading)
        self.contexts = base.contexts

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        return self._base.locate(indices)

    def must_read(self, items: Sequence[Any]) -> bool:
        return bool(self._reading) or self._base.must_read(items)

    async def read(self, item: Any) -> Any:
        return await (
            self._await_steps(item, self._reading) if self._reading else self._base.read(item)
        )

    def decode(self, raw: Any) -> Any:
        value = self._base.decode(raw) if self._base.decodes else raw
        if type(value) is CoroutineType:
            return self._continue(
                None, Unawaited(value), Step(_same, filters=False), self._decoding
            )
        return self._call_steps(value, self._decoding)

    def describe(self, index: Any) -> str:
        return self._base.describe(index)

    def fingerprint(self) -> str:
        return self._base.fingerprint()

    async def _await_steps(self, value: Any, steps: Sequence[Step]) -> Any:
        for step in steps:
            if value is not DROPPED:
                value = step.outcome(value, await step.function(value))
        return value

    def _call_steps(self, value: Any, steps: Sequence[Step]) -> Any:
        for done, step in enumerate(steps, 1):
            if value is DROPPED:
                break
            result = step.function(value)
            if type(result) is CoroutineType:
                return self._continue(value, Unawaited(result), step, steps[done:])
            value = step.outcome(value, result)
        return value

    async def _continue(
        self, value: Any, pending: Unawaited, step: Step, rest: Sequence[Step]
    ) -> Any:
        value = step.outcome(value, await pending.awaitable)
        if rest:
            value = await self.pool().run(self._call_steps, value, rest)
        return await value if type(value) is CoroutineType else value


def _same(value: Any) -> Any:
    return value
