"""A batch while its samples come in."""

from collections.abc import Sequence
from typing import Any

from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.messages import BatchRequest, Costs, Failure
from asyncloader.runtime.sample import BatchContext

MISSING: Any = object()


class PendingBatch(BatchContext):
    """Workers on any thread fill its slots. The one that pops 0 from `countdown` was the last."""

    __slots__ = (
        "costs",
        "countdown",
        "errors",
        "failures",
        "recipe",
        "replacements",
        "round",
        "samples",
        "ticket",
    )

    recipe: Recipe
    samples: list[Any]
    countdown: list[int]

    def __init__(self, ticket: BatchRequest) -> None:
        super().__init__(ticket.seed, ticket.positions)
        self.ticket = ticket
        self.samples = []
        self.costs = Costs()
        self.errors: dict[int, BaseException] = {}
        self.failures: list[tuple[int, Failure]] = []
        self.replacements: dict[int, Any] = {}
        self.round = 0

    def index_at(self, slot: int) -> Any:
        index = self.replacements.get(slot, self.ticket.indices[slot])
        return index.item() if type(index).__module__ == "numpy" and not index.ndim else index

    def missing_slots(self) -> Sequence[int]:
        in_bulk = type(self.samples) is not list or len(self.samples) != len(self.positions)
        if in_bulk:
            return range(len(self.positions))
        return [slot for slot, sample in enumerate(self.samples) if sample is MISSING]


Work = tuple[PendingBatch, int, Any]
"""An assembly, a slot, and what to work on for it."""
