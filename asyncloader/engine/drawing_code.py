"""Whether a callable's code names a global generator, though it may seldom draw from it.

Watching a step's first calls misses a draw in a rare branch, or in a task that the step starts. So
its code is also read, with that of what it calls. No code is run.

A yes ends the overlap of the step's calls, so a draw that only spaces out retries does not count.
"""

import contextlib
import functools
import inspect
import itertools
import random
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from asyncloader.engine.code_names import names_in
from asyncloader.runtime.torch import imported_torch

_MOST_FUNCTIONS = 300
_MOST_ITEMS = 64  # of a list or a dict, which may be the data rather than the transforms
_TORCH_FUNCTIONS = (
    *("rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "randperm"),
    *("bernoulli", "multinomial", "normal", "poisson", "manual_seed"),
)
_TENSOR_METHODS = frozenset({"bernoulli_", "exponential_", "normal_", "random_", "uniform_"})
_RETRY_LIBRARIES = frozenset({"backoff", "stamina", "tenacity"})


def may_draw(function: Any) -> bool:
    torch = imported_torch()
    of_torch = {id(vars(torch).get(name, torch)) for name in _TORCH_FUNCTIONS} if torch else set()
    waiting: deque[tuple[Any, FunctionType | None]] = deque([(function, None)])
    seen: dict[tuple[int, int], Any] = {}  # holds the values, so that no id is used twice
    functions_left = _MOST_FUNCTIONS
    while waiting and functions_left:
        value, caller = waiting.popleft()
        if id(value) in _drawing_functions() or (id(value) in of_torch and callable(value)):
            if not (caller and _has_own_generator(caller, id(value) in of_torch)):
                return True
            continue
        code, owner = (
            (value.__func__, value.__self__) if type(value) is MethodType else (value, None)
        )
        if (id(code), id(owner)) in seen:
            continue
        seen[id(code), id(owner)] = value
        for held in _held_by(code):
            is_bound = owner is not None and type(held) is FunctionType
            waiting.append((MethodType(held, owner) if is_bound else held, caller))
        if type(code) is FunctionType and _is_worth_reading(code, owner, caller):
            functions_left -= 1
            names_method = not _TENSOR_METHODS.isdisjoint(code.__code__.co_names)
            if torch and names_method and not _has_own_generator(code, True):
                return True
            waiting.extend((named, code) for named in _named_by(code, owner))
    return False


@functools.cache
def _drawing_functions() -> frozenset[int]:
    """By their ids, since what they are compared with need not be hashable."""
    return frozenset(
        id(function)
        for module in (random, np.random.mtrand)
        for name in module.__all__
        if not (inspect.isclass(function := getattr(module, name)) or name.endswith("state"))
    )


def _has_own_generator(function: FunctionType, is_torchs: bool) -> bool:
    """Our own code names the global ones only to seed them, or outside of a loader."""
    keywords = (names for names in function.__code__.co_consts if type(names) is tuple)
    passes_one = is_torchs and any("generator" in names for names in keywords)
    return passes_one or _package(function) == "asyncloader"


def _is_worth_reading(function: FunctionType, owner: Any, caller: FunctionType | None) -> bool:
    """Not libraries' depths or decorators, whose retries may draw, but not for a sample."""
    is_decorator = "__wrapped__" in vars(function) and _is_library(function)
    package = _package(function)
    if is_decorator or package in sys.stdlib_module_names or package in _RETRY_LIBRARIES:
        return False
    if caller is None or not _is_library(function) or callable(owner):
        return True
    is_called_by_user = owner is None and not _is_library(caller)
    return is_called_by_user or function.__globals__ is caller.__globals__


def _is_library(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    return "site-packages" in file or "dist-packages" in file or _package(function) == "asyncloader"


def _package(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def _held_by(value: Any) -> list[Any]:
    """What may be called when `value` is, or is gone through."""
    kind = type(value)
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind in (list, tuple, dict):
        items = itertools.islice(value.values() if kind is dict else value, _MOST_ITEMS)
        return [item for item in list(items) if callable(item) or type(item) in (list, dict)]
    names = ("__wrapped__",) if kind is FunctionType else ("__wrapped__", "__call__", "forward")
    return [_attribute(value, name) for name in names] if callable(value) else []


def _named_by(function: FunctionType, owner: Any) -> Iterator[Any]:
    code, local = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            local[name] = cell.cell_contents
    if owner is not None and code.co_argcount:
        local[code.co_varnames[0]] = owner
    scopes: dict[str, Any] = {"global": function.__globals__, "local": local, "module": sys.modules}
    for scope, first, *attributes in names_in(code):
        if (value := scopes[scope].get(first)) is not None:
            yield functools.reduce(_attribute, attributes, value)
    if "super" in code.co_names and owner is not None:
        for base in type(owner).__mro__:
            if type(inherited := vars(base).get(code.co_name)) is FunctionType:
                yield MethodType(inherited, owner)
        yield from (_attribute(owner, name) for name in ("transform", "target_transform"))


def _attribute(value: Any, name: str) -> Any:
    """As `getattr`, but it runs no property and no `__getattr__`. None if there is none."""
    found: Any = None if value is None else inspect.getattr_static(value, name, None)
    kind, is_class = type(found), issubclass(type(value), type)
    if kind is MemberDescriptorType and not is_class:
        return getattr(value, name, None)
    function = found.__func__ if kind in (staticmethod, classmethod) else found
    is_method = kind is FunctionType and inspect.getattr_static(type(value), name, None) is found
    return MethodType(function, value) if is_method or kind is classmethod else function
