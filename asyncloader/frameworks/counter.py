"""A loader's epochs and states while a framework runs it."""

import itertools
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from asyncloader.loader.epoch import Epoch, LoaderParts
from asyncloader.loader.position import Position
from asyncloader.loader.resume import EpochCounter
from asyncloader.loader.state import State

ALL_RANKS = "states_of_all_ranks"
"""The key of the ranks' states, in a checkpoint that only one of them writes."""


class FrameworkCounter(EpochCounter):
    """Frameworks resume by counting steps, so the order follows from the seed and the epoch."""

    rank, ranks = 0, 1

    def __init__(self, parts: LoaderParts, seed: int | None) -> None:
        super().__init__(parts, seed)
        parts.feed.follow_seed(wholly=True)
        self._untrained: Callable[[Epoch], int] = lambda _: 0

    def start(self, epoch: int, order_seed: int) -> None:
        self.order_seed, self._chosen = order_seed, self._start_of(epoch)
        self._parts.feed.take_chosen_epoch()

    def join_ranks(self, rank: int, ranks: int) -> None:
        self.rank, self.ranks = rank, ranks
        self._repeats_peeked_epoch |= ranks > 1

    def allow_for_prefetch(self, most: int, untrained: Callable[[Epoch], int]) -> None:
        """`untrained` tells how many of the delivered batches the framework still holds."""
        self._parts, self._untrained = replace(self._parts, taken_ahead=most), untrained

    def upcoming_epoch(self) -> int:
        return self._upcoming().epoch

    def begin(self) -> Epoch:
        if self.latest and self.latest.continues():
            return self.latest
        self._before_epoch()
        epoch = super().begin()
        self._newest_start = epoch.position.copy()  # now with the source's state, to undo a peek
        return epoch

    def load(self, saved: Mapping[str, Any]) -> None:
        """Between epochs no sample is at stake, so anything may change, as with torch's loader."""
        saved = self._own(saved)
        position = State.from_dict(saved).position
        try:
            super().load(saved)
        except ValueError:
            if position.has_begun:
                raise
            self._chosen = self._start_of(position.epoch)

    def load_epoch(self, saved: Mapping[str, Any]) -> None:
        """Take only the epoch and the seeds, for a program that skips the used batches itself."""
        state = State.from_dict(self._own(saved))
        if (state.dataset, state.sampler) == self._fingerprints():
            self.seed, self.order_seed = state.seed, state.order_seed
            self._chosen = self._start_of(state.position.epoch)

    def _own(self, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        states = saved.get(ALL_RANKS, ())
        return states[self.rank] if len(states) == self.ranks else saved

    def _before_epoch(self) -> None:
        """As the frameworks do for torch's loader."""
        self._chosen = self._upcoming()
        self.choose(self._chosen.epoch)

    def _position(self) -> Position:
        latest = self.latest
        if latest and not self._chosen:
            if (count := min(self._untrained(latest), len(latest.earlier))) > 0:
                return latest.earlier[-count]
            if self._is_over(latest):
                return self._start_of(max(self.upcoming_epoch(), latest.position.epoch + 1))
        return super()._position()

    def _is_over(self, epoch: Epoch) -> bool:
        return False

    def _was_a_peek(self, epoch: Epoch) -> bool:
        return not epoch.complete and epoch.recorder.batches - max(self._untrained(epoch), 0) <= 1


class TrainerCounter(FrameworkCounter):
    """For a framework that counts epochs itself, and may cut them short.

    The loader goes on to its next epoch when that count changes. The two numbers need not be equal,
    as Lightning counts the rest of an epoch that `max_steps` has stopped as a new one.
    """

    def __init__(self, parts: LoaderParts, seed: int | None) -> None:
        super().__init__(parts, seed)
        self._repeats_peeked_epoch = True
        self.trainers_epoch: Callable[[], int | None] = lambda: None
        """None until the first epoch begins."""
        self.has_had_last_batch: Callable[[], bool] = lambda: False
        self._steps: Callable[[], int] = itertools.count().__next__  # unless told, it always trains
        self._steps_before = weakref.WeakKeyDictionary[Epoch, int]()
        self._trainers_latest: int | None = None
        self._is_loaded = False
        self._first: Epoch | None = None
        """The first one that began in the trainer's latest epoch."""

    def count_steps(self, most_untrained: int, steps: Callable[[], int]) -> None:
        """`steps` tells how many batches it has trained on, over all epochs."""
        self._steps = steps
        self.allow_for_prefetch(
            most_untrained,
            lambda epoch: epoch.recorder.batches - steps() + self._steps_before[epoch],
        )

    def begin(self) -> Epoch:
        self._steps_before.setdefault(epoch := super().begin(), self._steps())
        if self._trainers_latest is not None:
            self._first = self._first or epoch
        return epoch

    def load(self, saved: Mapping[str, Any]) -> None:
        super().load(saved)
        self._trainers_latest, self._first, self._is_loaded = None, None, True

    def _before_epoch(self) -> None:
        if (now := self.trainers_epoch()) is None or now == self._trainers_latest:
            return
        if first := self._first:
            lowest = first.position.epoch + (self._steps() > self._steps_before[first])
        else:
            lowest = 0 if self._is_loaded else now
        if self.upcoming_epoch() < lowest:
            self._chosen = self._start_of(lowest)
        self._trainers_latest, self._first = now, None
        self._parts.feed.set_epoch(now)

    def _follow_sampler(self) -> None:
        """Not here: the framework calls `set_epoch` with its own count."""

    def _is_over(self, epoch: Epoch) -> bool:
        """It counts the batches, and so never asks for the one after the last."""
        return self.has_had_last_batch() or self._is_used_up(epoch.position)


def with_all_ranks(state: dict[str, Any], ranks: int) -> dict[str, Any]:
    """A state for a checkpoint that one rank writes and all read. Every rank must call this."""
    import torch.distributed

    if ranks == 1 or not torch.distributed.is_initialized():
        return state
    states: list[Any] = [None] * ranks
    torch.distributed.all_gather_object(states, state)
    return state | {ALL_RANKS: states}
