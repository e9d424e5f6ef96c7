"""What goes to an engine and what comes back. All of it pickles."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from asyncloader.collate import default_collate
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.plan import StreamPlan
from asyncloader.datasets.user import recipe_for
from asyncloader.runtime.replacement import replacing_torchvision
from asyncloader.runtime.sample import ReadCounters

OnError = Literal["raise", "skip", "replace"]

FAILURES_IN_A_ROW = 100
"""This many mean that the source is broken rather than some samples, whatever `on_error` says.

Links are the exception, as they die by the host: see `DeadLinks`.
"""


@dataclass(frozen=True)
class LoadSpec:
    """What to load, and how."""

    dataset: Any
    """A map-style dataset, or the plan of a stream."""
    collate_fn: Callable[[Any], Any] | None
    """None leaves the samples as a list, with filtered ones still in their slots."""
    batched: bool
    concurrency: int | None
    on_error: OnError
    in_order: bool
    prefetch_factor: int | None = None
    asked_ahead: bool = False
    """The user's arguments let plain code run beside the training step."""
    plain: bool = False
    """The dataset is plain code throughout, and so the `collate_fn` counts as such too."""
    live: bool = False
    """The items cannot be had again, so an error must cost no more than its own sample."""
    replace_torchvision: bool = True
    collates_tensors: bool = False
    """Our collate functions give tensors when the user's `collate_fn` calls them."""
    finishes_on_device: bool = False
    """Images may stay bytes, as the batch goes to a device that will make floats of them."""

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, StreamPlan)

    @property
    def can_be_sampled(self) -> bool:
        """Whether the engine may load rows that it was not asked for."""
        return not (self.is_stream or self.plain) and isinstance(self.dataset, Sized)

    @property
    def on_demand(self) -> bool:
        return self.plain and not self.asked_ahead

    def recipe(self) -> Recipe:
        fused = self.batched and self.collate_fn is default_collate
        with replacing_torchvision(self.replace_torchvision) as slow_steps:
            dataset = self.dataset
            recipe: Recipe = dataset.recipe(fused) if self.is_stream else recipe_for(dataset, fused)
        recipe.slow_steps = tuple(slow_steps)
        return recipe


@dataclass(slots=True)
class BatchRequest:
    number: int
    indices: Any
    """A list or an array of indices; for a stream, a list of its records."""
    positions: Sequence[int]
    """Each sample's place in the epoch, which with `seed` fixes its random numbers."""
    seed: int
    spares: Sequence[Any] = ()
    """Indices that may replace failed ones."""
    cells: dict[tuple[str, int], Any] | None = None
    """Files that lie inside a table, by column and row. They are read once, for all workers."""


class Failure(NamedTuple):
    index: Any
    error: BaseException


@dataclass(slots=True)
class Costs:
    """What a batch took. Reads are sampled, as timing each would slow the quick ones."""

    reads: list[tuple[float, float]] = field(default_factory=list)
    """For a few reads: the seconds that each took, and how many of them it kept the loop busy."""
    read_calls: int = 0
    decodes: list[float] = field(default_factory=list)
    collate: float = 0.0
    threads: int = 1
    """How many could decode at once, in one engine."""
    sample_bytes: int = 0
    """The size of the samples before a user's `collate_fn`, which may hide or shrink them."""


@dataclass(slots=True)
class BatchResult:
    """The answer to a request: a batch of `count` samples, or an error."""

    number: int
    batch: Any = None
    count: int = 0
    error: BaseException | None = None
    failures: Sequence[tuple[int, Failure]] = ()
    """The samples that were left out or replaced, each with its slot."""
    counters: ReadCounters | None = None
    costs: Costs | None = None
    size: int = 0
    """The batch's bytes, if it has set out for a device, after which it cannot be measured."""
    has_links: bool = False
    """It has `failures`, and the dataset is read from remote hosts."""
    has_many_hosts: bool = False
    """Failures are let pass, and the reads so far have gone to more than one host."""


Emit = Callable[[BatchResult], None]
