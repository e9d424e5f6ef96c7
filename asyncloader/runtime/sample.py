"""Which sample the running code is working on: its random numbers and its counters."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asyncloader.runtime.epoch_reads import EpochReads
from asyncloader.runtime.seeds import fresh_seed


@dataclass(slots=True)
class HostCost:
    """What one host's slow and failed requests have cost."""

    seconds: float = 0.0
    retries: int = 0
    failures: int = 0


@dataclass(slots=True)
class ReadCounters:
    """What storage did for a batch."""

    bytes_read: int = 0
    retries: int = 0
    hedges: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    hosts: dict[str, HostCost] = field(default_factory=dict)
    """By the root of their URIs, which may hold a password."""

    def charge(self, root: str, seconds: float = 0.0, retries: int = 0, failures: int = 0) -> None:
        cost = self.hosts.get(root) or self.hosts.setdefault(root, HostCost())
        cost.seconds += seconds
        cost.retries += retries
        cost.failures += failures


class BatchContext:
    """What the samples of one batch share. Slot `i` holds the sample at `positions[i]`."""

    __slots__ = ("cells", "counters", "generators", "positions", "reads", "seed")

    def __init__(
        self, seed: int, positions: Sequence[int], reads: EpochReads | None = None
    ) -> None:
        self.reads = reads or EpochReads()
        self.seed = seed
        self.positions = positions
        self.generators: dict[Hashable, np.random.Generator] = {}
        self.counters = ReadCounters()
        self.cells: Mapping[tuple[str, int], Any] | None = None
        """What the loader has read for the batch already, by column and row."""


class SampleContext:
    """Points at a slot. A worker moves its own from sample to sample, which costs no allocation."""

    __slots__ = ("batch", "count_finished", "read_slots", "slot")

    def __init__(self, batch: BatchContext | None = None, slot: int = 0) -> None:
        self.batch = batch
        self.slot = slot
        self.read_slots: asyncio.Semaphore | None = None
        """Holds the samples' reads to the loader's `concurrency`, where a sample makes several."""
        self.count_finished: Callable[[], int] | None = None
        """Set by a call for many samples that may get stuck, to tell how far it has got."""


WHOLE_BATCH = -1
"""The slot of code that works on all of a batch, such as a `collate_fn`."""

_MADE_AT_ONCE = 32
_NOWHERE = SampleContext()
current_sample: ContextVar[SampleContext] = ContextVar("asyncloader.sample", default=_NOWHERE)
_unseeded: dict[int, "np.random.Generator"] = {}

wait_for_consumer = ContextVar[Callable[[], Awaitable[object]] | None](
    "asyncloader.wait_for_consumer", default=None
)
"""Where set, a large read awaits this on the background loop before it returns its bytes.

They stay counted meanwhile, so a consumer that falls behind holds back reads that have begun.
"""


def get_rng() -> "np.random.Generator":
    """The current sample's random generator, fixed by the loader's seed, epoch and position.

    Outside a loader it is an ordinary unseeded generator.
    """
    context = current_sample.get()
    batch, slot = context.batch, context.slot
    if batch is None:
        pid = os.getpid()  # a forked child must not repeat its parent's numbers
        return _unseeded.get(pid) or _unseeded.setdefault(pid, np.random.default_rng())
    return batch.generators.get(slot) or _make_generators(batch, slot)


def _make_generators(batch: BatchContext, first: int) -> "np.random.Generator":
    """Also for the next slots: between two images, each takes several times as long to make."""
    generators, generator_for = batch.generators, _generator_maker()
    stop = first + 1 if first == WHOLE_BATCH else min(first + _MADE_AT_ONCE, len(batch.positions))
    for slot in range(first, stop):
        if slot not in generators:  # another thread may be here too, and the first one counts
            generators.setdefault(slot, generator_for(sample_seed(batch, slot)))
    return generators[first]


@functools.cache
def _generator_maker() -> "Callable[[int], np.random.Generator]":
    from asyncloader.runtime.generators import generator_for  # numpy.random is slow to import

    return generator_for


def ambient_seed() -> int:
    """A new seed that follows the loader's, if one is running this code."""
    return int(get_rng().integers(1 << 53)) if current_sample.get().batch else fresh_seed()


def sample_seed(batch: BatchContext, slot: int) -> int:
    """A number that no other sample or batch of any epoch has."""
    whole = slot == WHOLE_BATCH
    return (batch.positions[0 if whole else slot] << 1 | whole) << 53 | batch.seed


def current_counters() -> ReadCounters:
    """The counters of the batch being loaded; outside a loader, ones that nobody reads."""
    batch = current_sample.get().batch
    return batch.counters if batch else ReadCounters()
