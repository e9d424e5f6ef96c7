"""Which epoch comes next, and from where in it: counting, `set_epoch`, saving and resuming."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from asyncloader.loader.epoch import Epoch, LoaderParts
from asyncloader.loader.position import Position
from asyncloader.loader.state import State
from asyncloader.runtime.seeds import fresh_seed
from asyncloader.samplers.distributed import DistributedSampler


class EpochCounter:
    """A loader's succession of epochs."""

    def __init__(self, parts: LoaderParts, seed: int | None) -> None:
        feed = parts.feed
        self._parts = replace(parts, has_own_seed=seed is not None)
        sampler: Any = feed.our_sampler()
        is_distributed = isinstance(sampler, DistributedSampler)
        self._repeats_peeked_epoch = is_distributed
        """A peek on one rank must not put it an epoch ahead of the others."""
        if seed is None:
            # Ranks that agree on the seed can resume from any one rank's state.
            seed = int(sampler.seed) if is_distributed else fresh_seed()
        self.seed: int = seed
        own_seed = getattr(sampler, "seed", None)
        self.order_seed: int = seed if own_seed is None else own_seed
        self.latest: Epoch | None = None
        """The one in use last, which is not the newest after a peek inside it."""
        self._newest: Epoch | None = None
        self._newest_start: Position | None = None
        self._chosen: Position | None = None
        self._interrupted: Epoch | None = None

    def begin(self) -> Epoch:
        latest = self.latest
        if latest and latest.continues():
            return latest
        position = self._upcoming()
        self._interrupted = latest if latest and not latest.over else None
        self._chosen, self._newest_start = None, position.copy()
        self.latest = self._newest = Epoch(self._parts, position, self.seed, self.order_seed)
        return self.latest

    def leave(self, epoch: Epoch) -> None:
        """Its consumer has gone. After a peek, the interrupted epoch is the latest again."""
        epoch.leave()
        outer = self._interrupted
        if outer and not outer.over and epoch is self.latest and self._was_a_peek(epoch):
            self.latest = outer

    def recent(self) -> set[Epoch]:
        """Those whose iterator may be gone, and whose work not yet."""
        return {epoch for epoch in (self.latest, self._newest) if epoch}

    def choose(self, epoch: int) -> None:
        """Make `epoch` the next one. A loaded position in that same epoch is kept."""
        self._parts.feed.set_epoch(epoch)
        self._parts.feed.take_chosen_epoch()
        if not (self._chosen and self._chosen.epoch == epoch):
            self._chosen = self._start_of(epoch)

    def skip(self, batches: int) -> int:
        """Begin the next epoch no earlier than at this batch. Returns how many are left to drop."""
        spec, feed, position = self._parts.spec, self._parts.feed, self._upcoming().copy()
        if batches <= position.next:
            return 0
        if not spec.in_order:
            raise ValueError("with in_order=False, a count does not say which batches were used")
        may_lose_batches = spec.on_error == "skip" and not feed.in_lockstep()
        if may_lose_batches or not feed.can_skip():
            return batches - position.next
        position.next, self._chosen = batches, position
        return 0

    def remaining(self, count: int) -> range:
        """The epochs that are left of the first `count`. A peek has used up none."""
        position = self._upcoming()
        newest = self._newest
        if not self._chosen and newest and self._newest_start and self._was_a_peek(newest):
            position = self._chosen = self._newest_start.copy()
        return range(position.epoch + self._is_used_up(position), count)

    def is_resuming(self) -> bool:
        """Whether the next iteration goes on inside an epoch."""
        return self._upcoming().has_begun and not self._is_used_up(self._upcoming())

    def save(self) -> dict[str, Any]:
        """It never refuses, as that would end the run: loading does."""
        spec, feed, position = self._parts.spec, self._parts.feed, self._position().copy()
        position.mark = feed.saved_mark(position.mark)
        seeds, inexact = (self.seed, self.order_seed), feed.why_not_resumable()
        return State(*self._fingerprints(), *seeds, spec.in_order, position, inexact).to_dict()

    def load(self, saved: Mapping[str, Any]) -> None:
        state, feed = State.from_dict(saved), self._parts.feed
        if reason := state.inexact or feed.why_not_resumable():
            raise ValueError(f"this loader cannot be resumed exactly: {reason}")
        pairs = zip((state.dataset, state.sampler), self._fingerprints(), strict=True)
        for what, (theirs, ours) in zip(("dataset", "sampler"), pairs, strict=True):
            if theirs != ours:
                raise ValueError(f"the state is from another {what}: {theirs}, not {ours}")
        feed.adopt(state.position, state.in_order)
        self.close()
        feed.take_chosen_epoch()
        self.seed, self.order_seed, self._chosen = state.seed, state.order_seed, state.position

    def close(self) -> None:
        if self.latest and self.latest.continues():
            self.latest.close()

    def _position(self) -> Position:
        """Where a loader that resumes now should go on."""
        upcoming, latest = self._upcoming(), self.latest
        if not latest or latest.complete or self._chosen:
            return upcoming
        if latest is self._newest:
            return latest.position
        return replace(latest.position, following=upcoming.epoch)

    def _upcoming(self) -> Position:
        self._follow_sampler()
        if self._chosen:
            return self._chosen
        if not (self._newest and self._newest_start):
            return self._start_of(0)
        if self._repeats_peeked_epoch and self._was_a_peek(self._newest):
            return self._newest_start.copy()
        position = self._newest.position
        following = position.following
        return self._start_of(position.epoch + 1 if following is None else following)

    def _is_used_up(self, position: Position) -> bool:
        if position.pending or not position.has_begun:
            return False
        return position.next == self._parts.feed.batches_in(position)

    def _was_a_peek(self, epoch: Epoch) -> bool:
        return not epoch.complete and epoch.recorder.batches <= 1

    def _follow_sampler(self) -> None:
        """Honour `sampler.set_epoch(n)`, which is how torch programs choose the epoch."""
        if (epoch := self._parts.feed.take_chosen_epoch()) is not None:
            if self._parts.feed.our_sampler() is None:  # torch's tells only of another epoch
                self._chosen = None
            self.choose(epoch)

    def _start_of(self, epoch: int) -> Position:
        return Position(epoch, layout=self._parts.feed.layout())

    def _fingerprints(self) -> tuple[str, str]:
        spec = self._parts.spec
        dataset = spec.dataset.source if spec.is_stream else spec.dataset
        name = type(dataset).__name__
        with contextlib.suppress(TypeError, NotImplementedError):
            name += f" of {len(dataset)}"
        return f"{name} {spec.recipe().fingerprint()}".strip(), self._parts.feed.fingerprint()
