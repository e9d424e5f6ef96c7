"""Memory for batches, reused once nothing refers to it.

Fresh pages from the system cost more than the copy that fills them.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from asyncloader.runtime.loop import interrupt_again

_SMALLEST_POOLED = 1 << 20  # malloc recycles smaller blocks well enough
_MOST_IDLE_BYTES = 512 << 20
_MOST_IDLE_BLOCKS = 16

# Finalisers run at any point in any thread, so this takes no lock: deque operations are atomic.
_idle: deque[memoryview] = deque(maxlen=_MOST_IDLE_BLOCKS)
_in_use: dict[int, tuple[object, memoryview]] = {}

Allocator = Callable[[int], NDArray[np.uint8]]
batch_allocator = ContextVar[Allocator | None]("asyncloader.batch_allocator", default=None)
"""Where set, it gives the bytes of large arrays: a batch for a GPU is made in pinned memory."""

# Until it has freed one block this large, glibc hands smaller ones back to the system, and every
# decoded image would start on fresh pages. This one's pages are never touched.
np.empty(30 << 20, np.uint8)


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like `numpy.empty`."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_POOLED or dtype.hasobject:
        return np.empty(shape, dtype)
    if allocator := batch_allocator.get():
        return allocator(size).view(dtype).reshape(shape)
    block = _take_idle(size) or np.empty(size, np.uint8).data
    # Every view of the result, and every tensor made from one, keeps `owner` alive.
    owner = np.frombuffer(block, np.uint8, size)
    reference = weakref.ref(owner, _release)
    _in_use[id(reference)] = reference, block
    return owner.view(dtype).reshape(shape)


def _take_idle(size: int) -> memoryview | None:
    for _ in range(len(_idle)):
        try:
            block = _idle.pop()  # the newest is the likeliest to be in the CPU's cache
        except IndexError:
            break
        if size <= len(block) <= size * 1.25:
            return block
        _idle.appendleft(block)
    return None


def _release(reference: object) -> None:
    try:
        _idle.append(_in_use.pop(id(reference))[1])
        while sum(map(len, _idle.copy())) > _MOST_IDLE_BYTES:
            _idle.popleft()
    except IndexError:
        pass
    except KeyboardInterrupt:
        interrupt_again()
