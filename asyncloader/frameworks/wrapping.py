"""Putting a function of ours in front of one of a framework's."""

import functools
from collections.abc import Callable
from typing import Any

Wrapper = Callable[..., Any]
"""Takes the original function, and then the call's arguments."""


def wrap(*targets: tuple[Any, str, Wrapper]) -> None:
    """Send the calls of each `owner.name` to its wrapper. If one is missing, nothing changes."""
    calls = [_wrapped(getattr(owner, name), wrapper) for owner, name, wrapper in targets]
    for (owner, name, _), call in zip(targets, calls, strict=True):
        setattr(owner, name, call)


def _wrapped(original: Callable[..., Any], wrapper: Wrapper) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return call
