"""How a streaming dataset of this package tells the loader to load it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.liveness import RestartChecks
from asyncloader.runtime.tasks import TaskHost

if TYPE_CHECKING:
    from asyncloader.datasets.streams.plan import StreamPlan


class Pass(NamedTuple):
    """One rank's way through one epoch of a stream."""

    seed: int
    """Changes with the epoch. Ranks need not have the same one."""
    rank: int = 0
    world_size: int = 1
    host: TaskHost | None = None
    """Starts any tasks that the pass needs, and cancels them when the consumer leaves."""
    epoch: int | None = None
    """The same on every rank. None if no loader counts epochs, or only a state is wanted."""
    numpy_order: bool = False
    """The run began with release 0.1.0, which shuffled shards with numpy's generator."""
    restart_checks: RestartChecks | None = None
    """Given if items that were taken ahead would be lost, should a source turn out to be live."""


class StreamSource(ABC):
    """Raw records that can be replayed, and a recipe that turns each into a sample.

    A subclass also derives from `IterableDataset`. The loader reads the records on the background
    loop, shuffles them, and gives them to the recipe in the place of indices.
    """

    _shuffle_buffer: int = 0
    """How many records the loader should mix."""

    _members: Sequence["StreamPlan"] = ()
    """The streams that its records come from, if it joins others."""

    _resumes_members = False
    """Whether it restores its members' own states, rather than replaying them."""

    @abstractmethod
    def _records(self, this_pass: Pass) -> AsyncGenerator[Any, None]:
        """The rank's share, in an order that depends on the seed and the ranks alone."""

    @abstractmethod
    def _recipe(self, fused: bool) -> Recipe:
        """As for `ReadyDataset`. Its `describe` receives a record."""

    def _plain_members(self) -> Sequence["StreamPlan"]:
        """Its members, if its plain `__iter__` only goes through their sources in turn."""
        return ()

    def _cuts_members(self) -> bool:
        """Whether it may end before its members do."""
        return False

    def _why_not_replayable(self) -> str | None:
        return None

    def _length(self, rank: int, world_size: int) -> int:
        if world_size > 1:
            raise TypeError(f"the length of a share of a {type(self).__name__} is not known")
        return len(self)  # type: ignore[arg-type]

    def _shuffled_inside(self, buffer_size: int) -> "StreamSource | None":
        """A copy that does this shuffling itself, if it is better at it than the loader."""
        return None
