"""Telling a live source, whose items are gone once taken, from one that can start over."""

import asyncio
import contextlib
import inspect
import io
import queue
import socket
from collections.abc import AsyncIterator, Iterator
from typing import Any

_CHANNELS = (
    asyncio.Queue,
    asyncio.StreamReader,
    queue.Queue,
    queue.SimpleQueue,
    socket.socket,
    AsyncIterator,
    Iterator,
)


def is_live(source: Any, is_async: bool) -> bool:
    declared = getattr(source, "live", None)
    if isinstance(declared, bool):
        return declared
    method = getattr(source, "__aiter__" if is_async else "__iter__")
    if isinstance(source, AsyncIterator | Iterator):
        # One whose `__iter__` does more than return itself is resetting itself.
        return not getattr(getattr(method, "__code__", None), "co_names", ())
    reachable = list(getattr(source, "__dict__", {}).values())
    if inspect.ismethod(method):
        with contextlib.suppress(TypeError, ValueError):
            names = inspect.getclosurevars(method)
            reachable += [*names.nonlocals.values(), *names.globals.values()]
    return any(isinstance(v, _CHANNELS) and not _can_rewind(v) for v in reachable)


def _can_rewind(value: Any) -> bool:
    return isinstance(value, io.IOBase) and (value.closed or value.seekable())
