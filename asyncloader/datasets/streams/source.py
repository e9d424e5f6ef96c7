"""How a streaming dataset of this package tells the loader to load it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from typing import Any

from asyncloader.datasets.recipe import Recipe


class StreamSource(ABC):
    """Raw records that can be replayed, and a recipe that turns each into a sample.

    A subclass also derives from `IterableDataset`. The loader reads the records on the background
    loop, shuffles them, and gives them to the recipe in the place of indices.
    """

    _shuffle_buffer: int = 0
    """How many records the loader should mix."""

    _on_caller_loop = False
    """Making the records runs a user's code."""

    _contexts: tuple[Any, ...] = ()
    """Async context managers to hold open while the records are made."""

    _filters = False
    """The recipe may drop records."""

    @abstractmethod
    def _records(self, seed: int, rank: int, world_size: int) -> AsyncGenerator[Any, None]:
        """One rank's share of one epoch, in an order that depends on the arguments alone.

        `seed` changes with the epoch. Ranks need not have the same one.
        """

    @abstractmethod
    def _recipe(self, fused: bool) -> Recipe:
        """As for `ReadyDataset`. Its `describe` receives a record."""

    def _why_not_replayable(self) -> str | None:
        return None
