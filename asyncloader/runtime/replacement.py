"""The loader's `replace_torchvision`, for the recipes and pipelines that are made for it."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple


class _Setting(NamedTuple):
    is_on: bool
    slow_steps: list[str]
    """The names of the steps that have been found to stay as they are."""


_current: ContextVar[_Setting | None] = ContextVar("asyncloader.replacement", default=None)


@contextlib.contextmanager
def replacing_torchvision(is_on: bool) -> Iterator[list[str]]:
    """Holds for the pipelines that are made inside. Gives the list of their slow steps."""
    token = _current.set(setting := _Setting(is_on, []))
    try:
        yield setting.slow_steps
    finally:
        _current.reset(token)


def replaces_torchvision() -> bool:
    setting = _current.get()
    return bool(setting and setting.is_on and "torchvision" in sys.modules)


def is_for_a_loader() -> bool:
    return _current.get() is not None


def note_slow_step(name: str) -> None:
    if (setting := _current.get()) and name not in setting.slow_steps:
        setting.slow_steps.append(name)
