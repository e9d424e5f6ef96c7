"""A batch while its samples come in."""

from collections.abc import Sequence
from typing import Any

from asyncloader.engine.messages import FAILURES_IN_A_ROW, BatchRequest, Costs, Failure
from asyncloader.runtime.epoch_reads import EpochReads
from asyncloader.runtime.sample import BatchContext
from asyncloader.runtime.seeds import derive_seed

MISSING: Any = object()


class PendingBatch(BatchContext):
    """Workers on any thread fill its slots. The one that pops 0 from `countdown` was the last."""

    __slots__ = (
        "checked_batch",
        "costs",
        "countdown",
        "ended",
        "errors",
        "failures",
        "replacements",
        "request",
        "round",
        "samples",
    )

    countdown: list[int]

    def __init__(self, request: BatchRequest, reads: EpochReads | None = None) -> None:
        super().__init__(request.seed, request.positions, reads)
        self.request, self.cells = request, request.cells
        self.samples: Any = None
        """A list with a slot for each sample, unless the batch is loaded whole."""
        self.ended = False
        self.costs = Costs()
        self.errors: dict[int, BaseException] = {}
        self.failures: list[tuple[int, Failure]] = []
        self.replacements: dict[int, Any] = {}
        self.round = 0
        self.checked_batch: PendingBatch | None = None
        """If this one is loaded only to see whether the source works, the one that waits for it."""

    def index_at(self, slot: int) -> Any:
        index = self.replacements.get(slot, self.request.indices[slot])
        return index.item() if type(index).__module__ == "numpy" and not index.ndim else index

    def missing_slots(self) -> Sequence[int]:
        if self.samples is None:
            return range(len(self.positions))
        samples = self.samples if type(self.samples) is list else ()
        return [slot for slot, sample in enumerate(samples) if sample is MISSING]

    def choose_replacements(self, failed: list[int]) -> str | None:
        """Give each failed slot a spare index, or return the reason for giving up.

        A round starts only when the whole batch has settled, so timing has no say in the outcome.
        """
        self.round += 1
        replaced = len(self.failures) - len(self.samples)
        in_a_row = replaced if len(failed) == len(self.samples) else self.round
        if in_a_row >= FAILURES_IN_A_ROW:
            return f"{in_a_row} replacements in a row failed"
        known_bad = [failure.index for _, failure in self.failures]
        spares = [index for index in self.request.spares if index not in known_bad]
        if not spares:
            return "no good sample was found to replace it"
        first = derive_seed(self.seed, self.positions[0], self.round)
        for number, slot in enumerate(failed, first):
            self.replacements[slot] = spares[number % len(spares)]
            self.generators.pop(slot, None)
            self.samples[slot] = MISSING
        self.errors = {}
        return None
