"""The decorators that turn Python functions into machine code.

    Bytes = Annotated[NDArray[np.uint8], array(np.uint8, 1)]

    @kernel
    def total(values: Bytes, start: int) -> int: ...

Floats follow IEEE 754 step by step, so a result does not depend on how a loop was vectorised.
Indices are checked only under `NUMBA_BOUNDSCHECK=1`.
"""

import contextlib
import functools
import inspect
import pickle
import shutil
import typing
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

import numba
import numba.core.runtime
import numpy as np
from numpy.typing import DTypeLike

from asyncloader.kernels import compiling
from asyncloader.kernels.disk_cache import cache_folder, one_process_compiles

Function = TypeVar("Function", bound=Callable[..., Any])

_numba: Any = numba  # its annotations cover only a part of it
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_PLAIN_TYPES = {bool: False, int: 0, float: 0.0, bytes: b""}


def array(
    dtype: DTypeLike, axes: int, layout: Literal["C", "A"] = "C", *, writable: bool = False
) -> Any:
    """An array's type, for `Annotated`. Layout "A" takes any strides, but is not vectorised."""
    return _numba.types.Array(_numba.from_dtype(np.dtype(dtype)), axes, layout, not writable)


def kernel(function: Function) -> Function:
    """For a function that Python calls, with positional arguments.

    `load()` or the first call compiles it, or loads it from disk, for the types that annotations
    give: `bool`, `int`, `float`, `bytes`, or `Annotated` with a numba type, such as an `array`.
    """
    compiled: Any = None

    def load() -> None:
        nonlocal compiled
        with compiling:
            compiled = compiled or load_or_compile(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if compiled is None:
            load()
        return compiled(*arguments)

    vars(call)["load"] = load
    return typing.cast(Function, call)


def subroutine(function: Function) -> Function:
    """For a function that only kernels call. It is compiled for the types that they pass."""
    with _configured(DISABLE_JIT=False):
        return typing.cast(Function, _numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


def borrowing(function: Function) -> Function:
    """For a subroutine that makes no array and returns none.

    numba then counts no references to those it is given, which can cost more than a short call.
    """
    options = {"no_cpython_wrapper": True, "_nrt": False, **_OPTIONS}
    return typing.cast(Function, _numba.extending.register_jitable(**options)(function))


def load_or_compile(function: Callable[..., Any]) -> Any:
    signature = tuple(
        _numba_type(parameter.annotation)
        for parameter in inspect.signature(function).parameters.values()
    )
    if folder := cache_folder(function):
        try:
            with one_process_compiles(folder), _configured(DISABLE_JIT=False, CACHE_DIR=folder):
                return _through_disk(function, signature)
        except (OSError, EOFError, pickle.UnpicklingError):  # a full disk, or a damaged file
            shutil.rmtree(folder, ignore_errors=True)
    with _configured(DISABLE_JIT=False):
        return _numba.njit([signature], **_OPTIONS)(function)


def _through_disk(function: Callable[..., Any], signature: tuple[Any, ...]) -> Any:
    """Before numba loads machine code, it imports all that it could compile with, SciPy included.

    That takes five times as long as the loading, for which its allocator is all that is needed.
    The compiler has a context of its own, which stays whole.
    """
    dispatcher = _numba.njit(cache=True, **_OPTIONS)(function)
    context = dispatcher.targetctx
    dispatcher.targetctx = context.subtarget(
        refresh=lambda: _numba.core.runtime.rtsys.initialize(context)
    )
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def _numba_type(annotation: Any) -> Any:
    if annotation in _PLAIN_TYPES:
        return _numba.typeof(_PLAIN_TYPES[annotation])
    return annotation.__metadata__[0]


@contextlib.contextmanager
def _configured(**settings: object) -> Iterator[None]:
    """numba has these settings only for the whole process, whose own functions keep theirs."""
    _numba.config.reload_config()  # or the compiler might, and undo ours
    before = {name: getattr(_numba.config, name) for name in settings}
    vars(_numba.config).update(settings)
    try:
        yield
    finally:
        vars(_numba.config).update(before)
