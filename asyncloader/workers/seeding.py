"""Giving each sample its own `random`, `numpy.random` and torch numbers, inside a worker.

The generators are global, so the code that may draw from them runs one call at a time. Async code
keeps its numbers across suspensions, during which other samples have their turn.
"""

import functools
import hashlib
import importlib.machinery
import random
import struct
import sys
import threading
from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import Any

import numpy as np

from asyncloader.datasets.recipe import Delegating, Recipe
from asyncloader.runtime.awaitables import Unawaited, stepwise
from asyncloader.runtime.sample import current_sample, sample_seed
from asyncloader.runtime.threads import ThreadPool, blocking_pool, wrap_calls

_turn = threading.RLock()
_torch_generator: Any = None
_torch_seed = 0


def seed_globals(seed: int, step: str) -> None:
    # All three are Mersenne Twisters, so one seed would give them the same bits.
    digest = hashlib.blake2b(f"{seed}/{step}".encode(), digest_size=16).digest()
    global _torch_seed
    python_seed, numpy_seed, _torch_seed = struct.unpack("<QII", digest)
    random.seed(python_seed)
    np.random.seed(numpy_seed)
    if _torch_generator is not None:
        _torch_generator.manual_seed(_torch_seed)


def turn_is_taken() -> bool:
    """Whether another thread is in a user's code."""
    if free := _turn.acquire(blocking=False):
        _turn.release()
    return not free


def seeded(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`function`, drawing the numbers of the sample or batch that it is called for."""

    def call(value: Any) -> Any:
        seed = _current_seed()
        with _turn:
            seed_globals(seed, "call")
            result = function(value)
        return finish(seed, Unawaited(result)) if type(result) is CoroutineType else result

    async def finish(seed: int, pending: Unawaited) -> Any:
        return await _Draws(seed, "await").follow(pending.awaitable)

    return call


class Seeded(Delegating):
    """Another recipe, with seeded global generators wherever it may run a user's code."""

    may_block = False  # calls take turns, so more threads would only wait

    def __init__(self, inner: Recipe) -> None:
        super().__init__(inner)
        self.decode = seeded(inner.decode)  # type: ignore[method-assign, assignment]
        self.bulk = inner.bulk and Seeded(inner.bulk)

    async def read(self, item: Any) -> Any:
        draws = _Draws(_current_seed(), "read")
        return await draws.follow(self._inner.read(item), draws_itself=self.on_caller_loop)


class _Draws:
    """One sample's state of the generators. It is in force while this is entered."""

    def __init__(self, seed: int, step: str) -> None:
        self._start = seed, step
        self._saved: tuple[Any, Any, Any] | None = None
        self._finished = False

    async def follow(self, awaitable: Awaitable[Any], draws_itself: bool = True) -> Any:
        wrap_calls.set(self._wrap)
        return await (stepwise(self._to_the_end(awaitable), self) if draws_itself else awaitable)

    def _wrap(self, pool: ThreadPool, function: Callable[..., Any]) -> Callable[..., Any]:
        """Async code hands a sample's sync steps, such as its transforms, to the shared threads."""
        is_step = isinstance(getattr(function, "__self__", None), Recipe)
        only_waits = pool is blocking_pool and not is_step
        return function if only_waits else functools.partial(self._call, function)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        wrap_calls.set(None)  # this thread has the turn, so what it hands on must not wait for one
        with self:
            return function(*args)

    def __enter__(self) -> None:
        _turn.acquire()
        if self._saved is None or (self._saved[2] is None and _torch_generator is not None):
            seed_globals(*self._start)
        if self._saved:
            python, numpy, torch = self._saved
            random.setstate(python)
            np.random.set_state((numpy[0], numpy[1].tolist(), *numpy[2:]))  # lists are quicker
            if torch is not None:
                _torch_generator.set_state(torch)

    def __exit__(self, *_: object) -> None:
        try:
            if not self._finished:
                torch = None if _torch_generator is None else _torch_generator.get_state()
                self._saved = random.getstate(), np.random.get_state(), torch
        finally:
            _turn.release()

    async def _to_the_end(self, awaitable: Awaitable[Any]) -> Any:
        try:
            return await awaitable
        finally:
            self._finished = True


def _current_seed() -> int:
    cursor = current_sample.get()
    assert cursor.scope
    return sample_seed(cursor.scope, cursor.slot)


@functools.cache
def prepare_process() -> None:
    """Make this process a worker. It is never undone."""
    if "torch" in sys.modules:
        _adopt_torch()
    else:
        sys.meta_path.insert(0, _TorchWatcher())


def _adopt_torch() -> None:
    global _torch_generator
    sys.modules["torch"].set_num_threads(1)
    _torch_generator = sys.modules["torch"].default_generator
    _torch_generator.manual_seed(_torch_seed)


class _TorchWatcher:
    """torch takes seconds to import, so it is left to the dataset, which may do it mid-sample."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = name == "torch" and importlib.machinery.PathFinder.find_spec(name)
        if not spec:
            return None
        execute = spec.loader.exec_module

        def execute_and_adopt(module: Any) -> None:
            python, numpy = random.getstate(), np.random.get_state()
            execute(module)
            _adopt_torch()
            random.setstate(python)
            np.random.set_state(numpy)

        spec.loader.exec_module = execute_and_adopt
        return spec
