"""Tickets from this package's samplers, whose batches can be had by number."""

import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from asyncloader.engine.messages import BatchRequest
from asyncloader.loader.flow import Feed, Flow
from asyncloader.loader.position import Position
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.threads import cpu_pool
from asyncloader.samplers.orders import Batches, random_below

SPARES = 128


class IndexedFeed(Feed):
    """Needs no task: it draws in the call that asks, so it keeps up with a blocking consumer.

    If the order is `slow` to prepare, as when it sorts millions of lengths, a thread does that.
    """

    _batches: Batches

    def __init__(
        self, make: Callable[[], Batches], slow: bool, position: Position, seed: int, spares: bool
    ) -> None:
        self._make: Callable[[], Batches] | None = make
        self._slow = slow
        self._pending, self._next = list(position.pending), position.next
        self._numbers: Iterator[int] | None = None
        self._seed = seed
        self._with_spares = spares
        self._lock = threading.RLock()

    def supply(self, flow: Flow) -> None:
        with self._lock:
            make, self._make = self._make, None
            if make and self._slow:
                cpu_pool.submit(lambda: self._prepare(make, flow))
            elif make:
                self._prepare(make, flow)
            while self._numbers and flow.has_room():
                if (number := next(self._numbers, None)) is None:
                    flow.finish()
                else:
                    indices, positions = self._batches[number]
                    spares = self._spares(positions) if self._with_spares else ()
                    flow.add(BatchRequest(number, indices, positions, self._seed, spares))

    def _prepare(self, make: Callable[[], Batches], flow: Flow) -> None:
        try:
            self._batches = make()
        except Exception as error:
            flow.finish(error)
        else:
            self._numbers = itertools.chain(self._pending, range(self._next, self._batches.count))
            flow.top_up()

    def _spares(self, near: range) -> list[Any]:
        reader = self._batches.reader
        own = reader.positions
        places = np.arange(min(len(own), max(SPARES, len(near))))
        if len(places) < len(own):
            places = random_below(len(own), places, derive_seed("spares", self._seed, near[0]))
        spares: list[Any] = reader.order(own.start + places * own.step).tolist()
        return spares
