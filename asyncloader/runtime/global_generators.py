"""The generators that the whole process shares: those of `random`, `numpy.random` and torch."""

import contextlib
import hashlib
import math
import random
import struct
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from asyncloader.runtime.fork import after_fork
from asyncloader.runtime.loop import running_loop
from asyncloader.runtime.seeds import fresh_seed
from asyncloader.runtime.torch import imported_torch

_T = TypeVar("_T")

PATIENCE = 1.0
"""Seconds after which a call that has the generators to itself is taken to be stuck."""


class Seeds(NamedTuple):
    python: int
    numpy: int
    torch: int


class State(NamedTuple):
    python: Any
    numpy: Any
    torch: Any

    def equals(self, other: "State") -> bool:
        same_torch = self.torch is None or self.torch.equal(other.torch)
        return self.python == other.python and self.numpy == other.numpy and same_torch


_latest_seeds = Seeds(0, 0, 0)


def seeds_for(seed: int, purpose: str) -> Seeds:
    # All three are Mersenne Twisters, so one seed would give them the same bits.
    digest = hashlib.blake2b(f"{seed}/{purpose}".encode(), digest_size=16).digest()
    return Seeds(*struct.unpack("<QII", digest))


def seed(seeds: Seeds) -> None:
    global _latest_seeds
    _latest_seeds = seeds
    random.seed(seeds.python)
    np.random.seed(seeds.numpy)
    if (generator := torch_generator()) is not None:
        generator.manual_seed(seeds.torch)


def seed_torch_again() -> None:
    """For a torch that has been imported since the last `seed`."""
    torch_generator().manual_seed(_latest_seeds.torch)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    state = save()
    try:
        yield
    finally:
        restore(state)


def save() -> State:
    numpy: Any = np.random.get_state(legacy=False)
    # Lists compare with ==, and numpy takes one back twenty times as fast as an array.
    numpy["state"] = {name: np.asarray(part).tolist() for name, part in numpy["state"].items()}
    generator = torch_generator()
    return State(random.getstate(), numpy, None if generator is None else generator.get_state())


def restore(state: State) -> None:
    random.setstate(state.python)
    np.random.set_state(state.numpy)
    if state.torch is not None:
        torch_generator().set_state(state.torch)


def were_drawn_from(seeds: Seeds) -> bool:
    """Whether anything was drawn since they were seeded with `seeds`. It changes their state."""
    after_use = _draw_from_each()
    seed(seeds)
    return after_use != _draw_from_each()


def _draw_from_each() -> tuple[float, float, Any]:
    generator = torch_generator()
    torch_state = None if generator is None else generator.get_state().numpy().tobytes()
    return random.random(), np.random.random(), torch_state


def torch_generator() -> Any:
    return getattr(imported_torch(), "default_generator", None)


def seed_if_torch_was_just_seeded() -> int | None:
    """A seed drawn from torch's generator, if nothing has drawn from it since it was seeded."""
    generator = torch_generator()
    unused = type(generator)().manual_seed(generator.initial_seed())
    return fresh_seed() if generator.get_state().equal(unused.get_state()) else None


def under_claim(function: Callable[[], _T]) -> _T | None:
    """Call it with the generators to itself. On a loop, None stands for having to wait."""
    claim = Claim(owner=object())
    if not claim.acquire(blocking=running_loop() is None):
        return None
    try:
        return function()
    finally:
        claim.release()


class Claim:
    """The right to use the generators, which one call in the process has at a time.

    A call that a claim's holder has started, as through a loader inside a transform, may have it
    too. So may a call of another `owner` once the holder seems stuck.
    """

    _changed = threading.Condition()
    _holder: "Claim | None" = None

    claimants: ClassVar["weakref.WeakSet[Any]"] = weakref.WeakSet()
    """The steps that may seed them. While there is none, other code needs no claim."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.since = math.inf
        """When it was acquired; infinite while it is not held."""
        self.outer = _started_by.get()
        """The claim whose holder has started the code that makes this one."""
        self._previous: Claim | None = None

    def acquire(self, blocking: bool = True, may_nest: bool = True) -> bool:
        with Claim._changed:
            while (holder := Claim._holder) and not (may_nest and holder is _started_by.get()):
                if holder.owner is not self.owner and holder.seems_stuck():
                    break
                if not blocking:
                    return False
                Claim._changed.wait(PATIENCE / 8)
            self._previous, self.since, Claim._holder = holder, time.monotonic(), self
        self._token = _started_by.set(self)
        return True

    def release(self) -> None:
        _started_by.reset(self._token)
        self.give_up()

    def give_up(self) -> None:
        """As `release`, but from any thread."""
        with Claim._changed:
            self.since = math.inf
            while Claim._holder and Claim._holder.since == math.inf:
                Claim._holder = Claim._holder._previous
            Claim._changed.notify_all()

    def seems_stuck(self) -> bool:
        return time.monotonic() - self.since > PATIENCE

    @staticmethod
    def run_within(outer: "Claim | None") -> None:
        """Make the current task count as started by that claim's holder."""
        _started_by.set(outer)

    @staticmethod
    def is_held() -> bool:
        return Claim._holder is not None


_started_by: ContextVar[Claim | None] = ContextVar("asyncloader.claim", default=None)


def _forget_claims() -> None:
    Claim._changed, Claim._holder = threading.Condition(), None


after_fork(_forget_claims)
