"""Telling async functions from plain ones, and handling their coroutines."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractContextManager
from types import CoroutineType, coroutine
from typing import Any, TypeVar

F = TypeVar("F")

_ON_ANY_LOOP: list[Any] = []


class Unawaited:
    """Holds an awaitable for later. If the work stops first, Python prints no warning about it."""

    __slots__ = ("awaitable",)

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        self.awaitable = awaitable

    def __del__(self) -> None:
        held = self.awaitable
        if isinstance(held, CoroutineType) and not (held.cr_running or held.cr_suspended):
            held.close()


def is_async(function: Any) -> bool:
    """Whether a function or a callable object is declared with `async def`."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def on_any_loop(function: F) -> F:
    """Mark an async function of ours as one that the loader may take off the caller's loop."""
    _ON_ANY_LOOP.append(function)
    return function


def needs_callers_loop(function: Any) -> bool:
    while type(function) is functools.partial:
        function = function.func
    return not any(function is ours for ours in _ON_ANY_LOOP)


@coroutine
def stepwise(
    awaitable: Awaitable[Any], around: AbstractContextManager[Any]
) -> Generator[Any, Any, Any]:
    """Await, entering `around` for each stretch that runs between two suspensions."""
    steps = awaitable.__await__()
    advance: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        with around:
            try:
                signal = advance(value)
            except StopIteration as done:
                return done.value
        try:
            advance, value = steps.send, (yield signal)
        except BaseException as error:
            advance, value = steps.throw, error
