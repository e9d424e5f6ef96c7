"""Telling a run of dead links from a source that is broken."""

import numpy as np

from asyncloader.engine.messages import FAILURES_IN_A_ROW, BatchRequest

_LONGEST_UNCHECKED_RUN = 10_000


class DeadRun:
    """Counts the samples of wholly failed batches. A long run is checked by loading other rows.

    A list that is sorted by host has long runs of dead links, and only rows from elsewhere in it
    can show that the rest is alive. Threads share it without a lock, as the count may be rough.
    """

    def __init__(self, dataset_size: int) -> None:
        self._dataset_size = dataset_size
        self.end()

    def end(self) -> None:
        self.length, self._next_check = 0, FAILURES_IN_A_ROW

    def extend(self, request: BatchRequest) -> BatchRequest | None:
        """Count a failed batch. Gives the rows to try before it is skipped, if a check is due."""
        self.length += len(request.positions)
        if self.length < self._next_check:
            return None
        self._next_check = self.length + min(self.length, _LONGEST_UNCHECKED_RUN)
        rng = np.random.default_rng([request.seed, request.number])
        indices = rng.integers(self._dataset_size, size=FAILURES_IN_A_ROW).tolist()
        return BatchRequest(request.number, indices, range(len(indices)), request.seed)
