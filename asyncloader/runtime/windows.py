"""What Python has on other systems and lacks on Windows."""

import asyncio
import ctypes
import msvcrt
import select
import selectors
import sys
from collections.abc import Iterable
from ctypes import wintypes
from typing import Any

import numpy as np

assert sys.platform == "win32"

_END_OF_FILE = 38
_MOST_SELECTED = 512  # by one call of Python's `select`
_POLL_SECONDS = 0.001

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)


class _Overlapped(ctypes.Structure):
    _fields_ = (
        ("internal", ctypes.c_void_p * 2),
        ("offset", ctypes.c_uint64),
        ("event", wintypes.HANDLE),
    )


def pread_into(descriptor: int, buffer: memoryview, offset: int) -> int:
    return _transfer(_kernel.ReadFile, descriptor, buffer, offset)


def pwrite(descriptor: int, data: memoryview, offset: int) -> int:
    return _transfer(_kernel.WriteFile, descriptor, data, offset)


def _transfer(call: Any, descriptor: int, memory: memoryview, offset: int) -> int:
    handle = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
    address = ctypes.c_void_p(np.frombuffer(memory, np.uint8).ctypes.data)
    count, place = wintypes.DWORD(), _Overlapped(offset=offset)
    done = call(handle, address, len(memory), ctypes.byref(count), ctypes.byref(place))
    if not done and (code := ctypes.get_last_error()) != _END_OF_FILE:
        raise ctypes.WinError(code)
    return count.value


def new_event_loop() -> asyncio.AbstractEventLoop:
    """One that can watch libcurl's sockets, which the default one cannot."""
    return asyncio.SelectorEventLoop(_ManySockets())


class _ManySockets(selectors.SelectSelector):
    """Looks at the sockets in turns once they are too many, where the loop would else stop."""

    def _select(
        self, readers: Iterable[int], writers: Iterable[int], _: object, timeout: float | None
    ) -> tuple[list[int], list[int], list[int]]:
        readers, writers = list(readers), list(writers)
        starts = range(0, max(len(readers), len(writers)), _MOST_SELECTED)
        if len(starts) > 1 and timeout != 0:
            timeout = _POLL_SECONDS
        readable: list[int] = []
        writable: list[int] = []
        for start in starts:
            turn = slice(start, start + _MOST_SELECTED)
            # A failure to connect shows only as an exception.
            read, written, failed = select.select(
                readers[turn], writers[turn], writers[turn], timeout
            )
            readable += read
            writable += written + failed
            timeout = 0
        return readable, writable, []
