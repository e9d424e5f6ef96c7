"""The failures that `on_error` lets pass, and where that ends."""

import logging
from collections.abc import Callable
from typing import Any

from asyncloader.engine.messages import (
    FAILURES_IN_A_ROW,
    BatchRequest,
    BatchResult,
    Failure,
    OnError,
)
from asyncloader.loader.position import Position
from asyncloader.runtime.notes import add_note

logger = logging.getLogger("asyncloader")

OnFailure = Callable[[Any, BaseException], object]


class FailureLog:
    """One epoch's failures, in order of delivery."""

    def __init__(
        self, position: Position, on_error: OnError, in_lockstep: bool, on_failure: OnFailure | None
    ) -> None:
        self.failures: list[Failure] = []
        self._listed: set[str] = set()
        self._position = position
        self._verb = "replaced" if on_error == "replace" else "skipped"
        self._in_lockstep = in_lockstep
        self._on_failure = on_failure

    def admit(self, request: BatchRequest, result: BatchResult) -> BaseException | None:
        """Note a result's failures, and return the error to raise in its place, if any."""
        position = self._position
        if result.error is not None:
            return result.error
        if not result.failures:
            position.good_samples += len(request.positions)
            position.failures_in_a_row = 0
            return None
        for _, failure in result.failures:
            self._list(failure)
        failed = {slot: failure.error for slot, failure in reversed(result.failures)}
        position.good_samples += result.count or len(request.positions) - len(failed)
        for slot in range(len(request.positions)):
            position.failures_in_a_row = position.failures_in_a_row + 1 if slot in failed else 0
            if position.failures_in_a_row >= FAILURES_IN_A_ROW:
                position.failures_in_a_row = 0
                return add_note(
                    failed[slot], f"giving up: {FAILURES_IN_A_ROW} samples in a row failed"
                )
        if not result.count and self._in_lockstep:
            return add_note(
                failed[0],
                "every sample of this batch failed, and skipping it would put this rank out of "
                'step with the others; on_error="replace" keeps the step',
            )
        return None

    def forget_after(self, count: int) -> None:
        self._listed -= {repr(failure.index) for failure in self.failures[count:]}
        del self.failures[count:]

    def at_end(self) -> BaseException | None:
        if self.failures and not self._position.good_samples:
            return add_note(self.failures[0].error, "giving up: the epoch had no good sample")
        return None

    def _list(self, failure: Failure) -> None:
        if self._verb == "replaced":  # a bad index may also be tried as a replacement
            if (name := repr(failure.index)) in self._listed:
                return
            self._listed.add(name)
        self.failures.append(failure)
        error = failure.error
        notes = "; ".join(getattr(error, "__notes__", ())[-2:])
        logger.warning("%s a sample: %s: %s (%s)", self._verb, type(error).__name__, error, notes)
        if self._on_failure:
            self._on_failure(*failure)
