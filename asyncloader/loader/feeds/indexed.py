"""Tickets from this package's samplers, whose batches can be had by number."""

import itertools
from typing import Any

import numpy as np

from asyncloader.loader.flow import Flow
from asyncloader.loader.position import Position
from asyncloader.loader.tickets import Ticket
from asyncloader.runtime.seeds import derive_seed
from asyncloader.samplers.orders import Batches, random_below

SPARES = 128


class IndexedFeed:
    """Needs no task: it draws in the call that asks, so it keeps up with a blocking consumer."""

    def __init__(self, batches: Batches, position: Position, seed: int, spares: bool) -> None:
        self._batches = batches
        self._numbers = itertools.chain(list(position.pending), range(position.next, batches.count))
        self._seed = seed
        self._with_spares = spares

    def supply(self, flow: Flow) -> None:
        while flow.has_room():
            if (number := next(self._numbers, None)) is None:
                return flow.finish()
            indices, positions = self._batches[number]
            spares = self._spares(positions) if self._with_spares else ()
            flow.add(Ticket(number, indices, positions, self._seed, spares))
        return None

    def _spares(self, near: range) -> list[Any]:
        reader = self._batches.reader
        own = reader.positions
        places = np.arange(min(len(own), max(SPARES, len(near))))
        if len(places) < len(own):
            places = random_below(len(own), places, derive_seed("spares", self._seed, near[0]))
        spares: list[Any] = reader.order(own.start + places * own.step).tolist()
        return spares

    def pause(self) -> None:
        pass

    def close(self) -> None:
        pass

    async def closed(self) -> None:
        pass
