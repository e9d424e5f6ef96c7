"""Telling a run of dead links from a source that is broken."""

from collections.abc import Callable

import numpy as np

from asyncloader.engine.batch import PendingBatch
from asyncloader.engine.messages import FAILURES_IN_A_ROW, BatchRequest, LoadSpec
from asyncloader.runtime.epoch_reads import EpochReads

_LONGEST_UNCHECKED_RUN = 10_000


class DeadLinks:
    """Ends the batches in which every sample failed. A long run is checked by loading other rows.

    A list that is sorted by host has long runs of dead links, and only rows from elsewhere in it
    can show that the rest is alive. Threads share it without a lock, as the count may be rough.
    """

    def __init__(
        self,
        spec: LoadSpec,
        reads: EpochReads,
        load: Callable[[PendingBatch], None],
        skip: Callable[[PendingBatch], None],
        abort: Callable[[PendingBatch, BaseException, str], None],
    ) -> None:
        self._spec, self._reads = spec, reads
        self._load, self._skip, self._abort = load, skip, abort
        self.end_run()

    def end_run(self) -> None:
        self.run_length, self._next_check = 0, FAILURES_IN_A_ROW

    def on_all_failed(self, batch: PendingBatch) -> None:
        """Skip the batch, after a check if one is due."""
        spec, request = self._spec, batch.request
        if not (spec.on_error == "skip" and spec.can_be_sampled and self._reads.has_links()):
            return self._skip(batch)
        self.run_length += len(request.positions)
        if self.run_length < self._next_check:
            return self._skip(batch)
        self._next_check = self.run_length + min(self.run_length, _LONGEST_UNCHECKED_RUN)
        rng = np.random.default_rng([request.seed, request.number])
        indices = rng.integers(len(spec.dataset), size=FAILURES_IN_A_ROW).tolist()
        others = BatchRequest(request.number, indices, range(len(indices)), request.seed)
        check = PendingBatch(others, self._reads)
        check.checked_batch = batch
        return self._load(check)

    def end_check(self, check: PendingBatch, batch: PendingBatch) -> None:
        """One good row among those of `check` shows that the source works."""
        if len(check.errors) < len(check.positions):
            return self._skip(batch)
        self.end_run()
        reason = (
            f"giving up: {FAILURES_IN_A_ROW} samples in a row failed, and so did "
            f"{len(check.positions)} that were drawn from the whole dataset"
        )
        return self._abort(batch, batch.errors[max(batch.errors)], reason)
