"""Torch tensors, for programs that have imported torch."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.torch import imported_torch

wants_tensors = ContextVar("asyncloader.wants_tensors", default=False)
"""The running code is the `collate_fn` of a loader with `output="torch"`."""


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(imported_torch(), "Tensor", ()))


def as_tensor(value: Any) -> Any:
    """A numeric array as a tensor that shares its memory where torch can; anything else as is."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufc":
        return value
    array = np.asarray(value)
    if not (array.flags.writeable and array.dtype.isnative) or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return imported_torch().from_numpy(array)


def with_tensors(collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A user's `collate_fn`, plain or async, inside which our collate functions give tensors."""

    def call(samples: Any) -> Any:
        with _giving_tensors():
            return collate(samples)

    async def call_async(samples: Any) -> Any:
        with _giving_tensors():
            return await collate(samples)

    return call_async if is_async(collate) else call


@contextlib.contextmanager
def _giving_tensors() -> Iterator[None]:
    before = wants_tensors.get()
    wants_tensors.set(True)
    try:
        yield
    finally:
        wants_tensors.set(before)  # a dropped coroutine ends in another context, with no token
