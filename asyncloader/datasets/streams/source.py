"""How a streaming dataset of this package tells the loader to load it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncloader.datasets.recipe import Recipe
from asyncloader.runtime.tasks import TaskHost

if TYPE_CHECKING:
    from asyncloader.datasets.streams.plan import StreamPlan


class Pass(NamedTuple):
    """One rank's way through one epoch of a stream."""

    seed: int
    """Changes with the epoch. Ranks need not have the same one."""
    rank: int
    world_size: int
    host: TaskHost
    """Starts any tasks that the pass needs, and cancels them when the consumer leaves."""


class StreamSource(ABC):
    """Raw records that can be replayed, and a recipe that turns each into a sample.

    A subclass also derives from `IterableDataset`. The loader reads the records on the background
    loop, shuffles them, and gives them to the recipe in the place of indices.
    """

    _shuffle_buffer: int = 0
    """How many records the loader should mix."""

    _members: Sequence["StreamPlan"] = ()
    """The streams that its records come from, if it joins others."""

    @abstractmethod
    def _records(self, this_pass: Pass) -> AsyncGenerator[Any, None]:
        """The rank's share, in an order that depends on the seed and the ranks alone."""

    @abstractmethod
    def _recipe(self, fused: bool) -> Recipe:
        """As for `ReadyDataset`. Its `describe` receives a record."""

    def _why_not_replayable(self) -> str | None:
        return None
