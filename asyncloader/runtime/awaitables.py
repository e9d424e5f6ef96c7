"""Chaining calls that may or may not be async."""

from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import Any


def then(value: Any, function: Callable[[Any], Any]) -> Any:
    """`function(value)`, or a coroutine for it if `value` is itself one.

    After a coroutine, `function` runs on the loop, so it should be cheap or async.
    """
    return _then(value, function) if type(value) is CoroutineType else function(value)


async def _then(value: Awaitable[Any], function: Callable[[Any], Any]) -> Any:
    result = function(await value)
    return await result if type(result) is CoroutineType else result
