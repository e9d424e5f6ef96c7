"""Making Albumentations draw from the sample's generator, wherever in a loader it is called.

Each of its transforms holds two generators. Every worker would get a copy of them in every epoch,
and threads would race for them. So they become properties, which give the sample's own inside a
loader and the transform's anywhere else.
"""

import contextlib
import functools
import random
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

from asyncloader.runtime.fork import after_fork
from asyncloader.runtime.sample import current_sample, get_rng, sample_seed
from asyncloader.transforms.torchvision_guard import current_conversions

_CHOSEN = "_seeded_for_a_sample"

_outermost: ContextVar[Any] = ContextVar("asyncloader.albumentations", default=None)
_labelling = threading.RLock()


def guard_albumentations(library: ModuleType, in_worker: Callable[[], bool]) -> None:
    """Call it once. It is never undone."""
    if not hasattr(library.BasicTransform, "set_random_state"):
        return  # older versions draw from the global generators, which the engine seeds
    for cls in (library.BasicTransform, library.BaseCompose):
        cls.random_generator = _Generator("random_generator", lambda rng: rng, in_worker)
        cls.py_random = _Generator("py_random", _PythonRandom, in_worker)
        cls.set_random_seed = _noting_choice(cls.set_random_seed)
        cls.set_random_state = _noting_choice(cls.set_random_state)
    library.Compose.__call__ = _as_outermost(library.Compose.__call__)


class _Generator:
    def __init__(
        self, name: str, adapt: Callable[[np.random.Generator], Any], in_worker: Callable[[], bool]
    ) -> None:
        self._name, self._adapt, self._in_worker = name, adapt, in_worker

    def __set__(self, transform: Any, generator: Any) -> None:
        vars(transform)[self._name] = generator

    def __get__(self, transform: Any, owner: type) -> Any:
        if transform is None:
            return self
        rng = None if vars(transform).get(_CHOSEN) else self._samples_rng(transform)
        return vars(transform)[self._name] if rng is None else self._adapt(rng)

    def _samples_rng(self, transform: Any) -> np.random.Generator | None:
        context, outermost = current_sample.get(), _outermost.get()
        root = transform if outermost is None else outermost
        if context.batch is None:
            return None
        if root.seed is None:
            return get_rng()
        if not (self._in_worker() or current_conversions.get()):
            return None  # in a dataset's own code, a seed means what it does under torch
        # Two pipelines with one seed go on drawing alike, as for an image and its target.
        key, generators = (context.slot, id(root)), context.batch.generators
        if key not in generators:
            seed = sample_seed(context.batch, context.slot)
            generators[key] = np.random.default_rng([seed, root.seed])
        return generators[key]


class _PythonRandom(random.Random):
    """The methods of `random.Random` over a numpy generator."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self.gauss_next = rng, None

    def random(self) -> float:
        return self._rng.random()

    def getrandbits(self, count: int) -> int:
        return int.from_bytes(self._rng.bytes((count + 7) // 8)) >> (-count % 8)


def _noting_choice(method: Callable[..., None]) -> Callable[..., None]:
    """Code that seeds a transform while it loads a sample has chosen that sample's draws."""

    @functools.wraps(method)
    def noting(transform: Any, *arguments: Any, **keywords: Any) -> None:
        method(transform, *arguments, **keywords)
        is_given = any(value is not None for value in (*arguments, *keywords.values()))
        vars(transform)[_CHOSEN] = is_given and current_sample.get().batch is not None

    return noting


def _as_outermost(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(compose: Any, *arguments: Any, **data: Any) -> Any:
        if current_sample.get().batch is None or _outermost.get() is not None:
            return method(compose, *arguments, **data)
        token = _outermost.set(compose)
        try:
            # The processors of boxes and key points keep a sample's labels until the call ends.
            with _labelling if compose.processors else contextlib.nullcontext():
                return method(compose, *arguments, **data)
        finally:
            _outermost.reset(token)

    return call


def _new_lock() -> None:
    global _labelling
    _labelling = threading.RLock()


after_fork(_new_lock)
