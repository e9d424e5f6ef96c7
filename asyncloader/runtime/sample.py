"""Which sample the running code is working on: its random numbers and its counters."""

import functools
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from asyncloader.runtime.seeds import fresh_seed


@dataclass(slots=True)
class ReadCounters:
    """What storage did for a batch."""

    bytes_read: int = 0
    retries: int = 0
    hedges: int = 0
    cache_hits: int = 0
    cache_misses: int = 0


class BatchContext:
    """What the samples of one batch share. Slot `i` holds the sample at `positions[i]`."""

    __slots__ = ("counters", "generators", "positions", "seed")

    def __init__(self, seed: int, positions: Sequence[int]) -> None:
        self.seed = seed
        self.positions = positions
        self.generators: dict[int, np.random.Generator] = {}
        self.counters = ReadCounters()


class SampleContext:
    """Points at a slot. A worker moves its own from sample to sample, which costs no allocation."""

    __slots__ = ("scope", "slot")

    def __init__(self, scope: BatchContext | None = None, slot: int = 0) -> None:
        self.scope = scope
        self.slot = slot


WHOLE_BATCH = -1
"""The slot of code that works on all of a batch, such as a `collate_fn`."""

_NOWHERE = SampleContext()
current_sample: ContextVar[SampleContext] = ContextVar("asyncloader.cursor", default=_NOWHERE)
_unseeded: dict[int, "np.random.Generator"] = {}


def get_rng() -> "np.random.Generator":
    """The current sample's random generator, fixed by the loader's seed, epoch and position.

    Outside a loader it is an ordinary unseeded generator.
    """
    cursor = current_sample.get()
    scope, slot = cursor.scope, cursor.slot
    if scope is None:
        pid = os.getpid()  # a forked child must not repeat its parent's numbers
        return _unseeded.get(pid) or _unseeded.setdefault(pid, np.random.default_rng())
    generator = scope.generators.get(slot)
    if generator is None:
        generator = scope.generators[slot] = _generator_maker()(sample_seed(scope, slot))
    return generator


@functools.cache
def _generator_maker() -> "Callable[[int], np.random.Generator]":
    from asyncloader.runtime.generators import generator_for  # numpy.random is slow to import

    return generator_for


def ambient_seed() -> int:
    """A new seed that follows the loader's, if one is running this code."""
    return int(get_rng().integers(1 << 53)) if current_sample.get().scope else fresh_seed()


def sample_seed(scope: BatchContext, slot: int) -> int:
    """A number that no other sample or batch of any epoch has."""
    whole = slot == WHOLE_BATCH
    return (scope.positions[0 if whole else slot] << 1 | whole) << 53 | scope.seed


def current_counters() -> ReadCounters:
    """The counters of the batch being loaded; outside a loader, ones that nobody reads."""
    scope = current_sample.get().scope
    return scope.counters if scope else ReadCounters()
