"""Saying which sample an error belongs to."""

import contextlib
import re
import reprlib
import traceback
from collections.abc import Sequence
from typing import Any

from asyncloader.collate.nesting import size_of
from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.batch import PendingBatch
from asyncloader.engine.messages import LoadSpec
from asyncloader.runtime.notes import add_note

_MOST_NAMED = 8
_MOST_KEPT_BYTES = 4096
_SECRETS_IN_URL = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*")


class Namer:
    """Names a loader's samples: by index, or in a stream by position."""

    def __init__(self, spec: LoadSpec, recipe: Recipe) -> None:
        self._in_stream = spec.is_stream
        self._recipe = recipe

    def key(self, batch: PendingBatch, slot: int) -> Any:
        return batch.positions[slot] if self._in_stream else batch.index_at(slot)

    def name(self, batch: PendingBatch, slots: Sequence[int]) -> str:
        names = [self._name_one(batch, slot) for slot in slots[:_MOST_NAMED]]
        more = len(slots) - len(names)
        return ", ".join(names) + (f" and {more} more" if more else "")

    def _name_one(self, batch: PendingBatch, slot: int) -> str:
        index, origin = batch.index_at(slot), ""
        with contextlib.suppress(Exception):  # the index itself may be what is wrong
            origin = self._recipe.describe(index)
        if self._in_stream:
            name = f"stream item {batch.positions[slot]}"
            origin = origin or (_short(index) if isinstance(index, str) else "")
        else:
            name = f"index {_short(index)}"
        return f"{name} ({origin})" if origin else name


def _short(value: Any) -> str:
    if isinstance(value, str):
        return repr(_SECRETS_IN_URL.sub("", value)[:200])
    return reprlib.repr(value)


def hint_at_missing_await(error: BaseException) -> None:
    if type(error) in (TypeError, AttributeError) and "coroutine" in str(error):
        add_note(
            error,
            "asyncloader's datasets are awaited: use `await dataset[i]` in `async def`, "
            "or `dataset.blocking()[i]`",
        )


def lighten(error: BaseException) -> None:
    """Make an error cheap to keep: its frames and its attributes may hold whole samples."""
    if steps := list(traceback.walk_tb(error.__traceback__)):
        frame, line = steps[-1]
        add_note(error, f"raised in {frame.f_code.co_name} at {frame.f_code.co_filename}:{line}")
    chain, seen = [error], set()
    while chain:
        if id(link := chain.pop()) not in seen:
            seen.add(id(link))
            link.with_traceback(None)
            _shorten_attributes(link)
            related = link.__cause__, link.__context__, *link.args, *vars(link).values()
            related += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
            chain += [other for other in related if isinstance(other, BaseException)]


def _shorten_attributes(error: BaseException) -> None:
    for name in {"object", "obj", "text", *vars(error)} - {"__notes__"}:
        with contextlib.suppress(Exception):
            value = object.__getattribute__(error, name)
            object.__setattr__(error, name, _shortened(value))
    object.__setattr__(error, "args", tuple(map(_shortened, error.args)))


def _shortened(value: Any) -> Any:
    if isinstance(value, BaseException) or size_of(value) <= _MOST_KEPT_BYTES:
        return value
    if isinstance(value, str | bytes):
        return value[:_MOST_KEPT_BYTES]
    return f"<a {type(value).__name__} that was too large to keep>"
