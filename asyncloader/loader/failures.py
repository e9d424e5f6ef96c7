"""The failures that `on_error` lets pass, and where that ends."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from asyncloader.datasets.recipe import as_list
from asyncloader.engine.messages import (
    FAILURES_IN_A_ROW,
    BatchRequest,
    BatchResult,
    Failure,
    LoadSpec,
)
from asyncloader.loader.position import Position
from asyncloader.runtime.notes import add_note
from asyncloader.storage.errors import ReadError

logger = logging.getLogger("asyncloader")

OnFailure = Callable[[Any, BaseException], object]

_LOGGED_ONE_BY_ONE = 10
_CAUSES_SHOWN = 5
_DEAD_LINKS_IN_A_STREAM = 1000


class FailureLog:
    """One epoch's failures, in order of delivery."""

    def __init__(
        self, position: Position, spec: LoadSpec, in_lockstep: bool, on_failure: OnFailure | None
    ) -> None:
        self.failures: list[Failure] = []
        self._listed: set[str] = set()
        self._position = position
        self._spec = spec
        self._verb = "replaced" if spec.on_error == "replace" else "skipped"
        self._in_lockstep = in_lockstep
        self._on_failure = on_failure
        self._causes: Counter[str] = Counter()
        self._logged = 0
        self._next_summary = 10 * _LOGGED_ONE_BY_ONE

    def admit(self, request: BatchRequest, result: BatchResult) -> BaseException | None:
        """Note a result's failures, and return the error to raise in its place, if any."""
        position = self._position
        for _, failure in result.failures:
            if self._list(failure):
                self._log(failure.error)
        if result.error is not None:
            return result.error
        if not result.failures:
            position.good_samples += len(request.positions)
            position.failures_in_a_row = 0
            return None
        failed = {slot: failure.error for slot, failure in reversed(result.failures)}
        position.good_samples += result.count or len(request.positions) - len(failed)
        longest_run = self._longest_run(result)
        for slot in range(len(request.positions)):
            position.failures_in_a_row = position.failures_in_a_row + 1 if slot in failed else 0
            if (run := position.failures_in_a_row) >= longest_run:
                position.failures_in_a_row = 0
                return add_note(failed[slot], f"giving up: {run} samples in a row failed")
        if not result.count and self._in_lockstep:
            return add_note(
                failed[0],
                "every sample of this batch failed, and skipping it would put this rank out of "
                'step with the others; on_error="replace" keeps the step, as does a filter on a '
                "stream",
            )
        return None

    def keys_not_listed(self, request: BatchRequest, result: BatchResult) -> list[Any]:
        """What names the samples of a batch that are not among its failures."""
        keys = as_list(request.positions if self._spec.is_stream else request.indices)
        listed = {slot for slot, _ in result.failures}
        return [key for slot, key in enumerate(keys) if slot not in listed]

    def list_left_out(self, keys: Sequence[Any], cause: str) -> None:
        """Loading has gone on after an error, without these samples."""
        error = RuntimeError(f"left out when loading went on after {cause}")
        for key in keys:
            self._list(Failure(key, error))

    def forget_after(self, count: int) -> None:
        self._listed -= {repr(failure.index) for failure in self.failures[count:]}
        del self.failures[count:]

    def at_end(self) -> BaseException | None:
        if self._logged > _LOGGED_ONE_BY_ONE:
            self._summarise("in this epoch")
        if self._logged and self.failures and not self._position.good_samples:
            return add_note(self.failures[0].error, "giving up: the epoch had no good sample")
        return None

    def _longest_run(self, result: BatchResult) -> float:
        if not result.has_links:
            return FAILURES_IN_A_ROW
        if self._spec.can_be_sampled:  # the engine has found that other rows load
            return math.inf
        return _DEAD_LINKS_IN_A_STREAM + self._position.good_samples

    def _list(self, failure: Failure) -> bool:
        if self._verb == "replaced":  # a bad index may also be tried as a replacement
            if (name := repr(failure.index)) in self._listed:
                return False
            self._listed.add(name)
        self.failures.append(failure)
        if self._on_failure:
            self._on_failure(*failure)
        return True

    def _log(self, error: BaseException) -> None:
        self._logged += 1
        status = error.status if isinstance(error, ReadError) else None
        self._causes[f"HTTP {status}" if status else type(error).__name__] += 1
        level = logging.WARNING if self._logged <= _LOGGED_ONE_BY_ONE else logging.DEBUG
        if logger.isEnabledFor(level):
            logger.log(level, "%s a sample: %s", self._verb, in_words(error))
        if self._logged == self._next_summary:
            self._next_summary *= 10
            self._summarise("so far")

    def _summarise(self, when: str) -> None:
        causes = ", ".join(f"{n:,} {name}" for name, n in self._causes.most_common(_CAUSES_SHOWN))
        count = f"{self._logged:,}"
        logger.warning(
            "%s %s samples %s (%s); see loader.failures", self._verb, count, when, causes
        )


def in_words(error: BaseException) -> str:
    notes = "; ".join(getattr(error, "__notes__", ())[-2:])
    try:
        return f"{type(error).__name__}: {error} ({notes})"
    except Exception:  # a user's error may not be printable
        return f"{type(error).__name__} ({notes})"
