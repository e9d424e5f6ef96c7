"""What goes to a runner and what comes back. All of it pickles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from asyncloader.collate import default_collate
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.plan import StreamPlan
from asyncloader.datasets.user import calls_may_overlap, recipe_for
from asyncloader.runtime.sample import ReadCounters

OnError = Literal["raise", "skip", "replace"]

FAILURES_IN_A_ROW = 100
"""This many mean that the source is broken rather than some samples, whatever `on_error` says."""


@dataclass(frozen=True)
class LoadSpec:
    """What to do with each ticket."""

    dataset: Any
    """A map-style dataset, or the plan of a stream."""
    collate_fn: Callable[[Any], Any] | None
    """None leaves the samples as a list, with filtered ones still in their slots."""
    batched: bool
    concurrency: int | None
    on_error: OnError
    in_order: bool

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, StreamPlan)

    def recipe(self) -> Recipe:
        fused = self.batched and self.collate_fn is default_collate
        if isinstance(self.dataset, StreamPlan):
            return self.dataset.recipe(fused)
        with calls_may_overlap((self.concurrency or 1) > 1):
            return recipe_for(self.dataset, fused)


@dataclass(slots=True)
class BatchRequest:
    """An order for one batch."""

    number: int
    indices: Any
    """A list or an array of indices; for a stream, a list of its records."""
    positions: Sequence[int]
    seed: int
    spares: Sequence[Any] = ()
    """Indices that may replace failed ones."""
    items: Sequence[Any] | None = None
    """What a stream's records were located as. These remember their steps if a run is stopped."""

    def without(self, slot: int) -> "BatchRequest":
        def rest(values: Sequence[Any]) -> list[Any]:
            return [*values[:slot], *values[slot + 1 :]]

        indices, items = rest(self.indices), self.items and rest(self.items)
        return replace(self, indices=indices, positions=rest(self.positions), items=items)


class Failure(NamedTuple):
    index: Any
    error: BaseException


@dataclass(slots=True)
class Costs:
    """Seconds that a batch took. Reads are sampled, as timing each would slow the quick ones."""

    reads: list[tuple[float, float]] = field(default_factory=list)
    """For a few reads: how long each took, and how much of that it kept the loop busy."""
    read_calls: int = 0
    decodes: list[float] = field(default_factory=list)
    collate: float = 0.0
    threads: int = 1
    """How many could decode at once, in one engine."""


@dataclass(slots=True)
class BatchResult:
    """The answer to a ticket: a batch of `count` samples, or an error."""

    number: int
    batch: Any = None
    count: int = 0
    error: BaseException | None = None
    failures: Sequence[tuple[int, Failure]] = ()
    """Those that `on_error` let pass, or the one behind `error`, each with its slot."""
    counters: ReadCounters | None = None
    costs: Costs | None = None
