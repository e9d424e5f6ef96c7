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
        self._sampler = sampler
        self._distributed = isinstance(self._sampler, DistributedSampler)
        if seed is None:
            # Ranks that agree on the seed can resume from any one rank's state.
            seed = int(self._sampler.seed) if self._distributed else fresh_seed()
        self.seed: int = seed
        own_seed = getattr(self._sampler, "seed", None)
        self._order_seed: int = seed if own_seed is None else own_seed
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
        self.latest = self._newest = Epoch(self._parts, position, self.seed, self._order_seed)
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
        if hasattr(source := self._parts.feed.source, "set_epoch"):
            source.set_epoch(epoch)
        if self._sampler is not None:
            self._sampler._take_chosen_epoch()
        if not (self._chosen and self._chosen.epoch == epoch):
            self._chosen = self._start_of(epoch)

    def remaining(self, count: int) -> range:
        """The epochs that are left of the first `count`. A peek has used up none."""
        position = self._upcoming()
        newest = self._newest
        if not self._chosen and newest and self._newest_start and self._was_a_peek(newest):
            position = self._chosen = self._newest_start.copy()
        is_done = position.next == self._parts.feed.batches_in(position) and not position.pending
        # After a change of ranks, an epoch whose samples are used up has no batches.
        has_begun = position.next > 0 or position.layout.get("start", 0) > 0
        return range(position.epoch + (is_done and has_begun), count)

    def save(self) -> dict[str, Any]:
        self._require_resumable()
        self._follow_sampler()
        latest = self.latest
        if latest and not latest.complete and not self._chosen:
            position = latest.position.copy()
            if latest is not self._newest:
                position.following = self._upcoming().epoch
        else:
            position = self._upcoming().copy()
            position.mark = position.mark or self._parts.feed.own_state()
        parts, names = self._parts, self._fingerprints()
        return State(*names, self.seed, self._order_seed, parts.spec.in_order, position).to_dict()

    def load(self, saved: Mapping[str, Any]) -> None:
        state = State.from_dict(saved)
        self._require_resumable()
        pairs = zip((state.dataset, state.sampler), self._fingerprints(), strict=True)
        for what, (theirs, ours) in zip(("dataset", "sampler"), pairs, strict=True):
            if theirs != ours:
                raise ValueError(f"the state is from another {what}: {theirs}, not {ours}")
        self._parts.feed.adopt(state.position, state.in_order)
        self.close()
        if self._sampler is not None:
            self._sampler._take_chosen_epoch()
        self.seed, self._order_seed, self._chosen = state.seed, state.order_seed, state.position

    def close(self) -> None:
        if self.latest and self.latest.continues():
            self.latest.close()

    def _upcoming(self) -> Position:
        self._follow_sampler()
        if self._chosen:
            return self._chosen
        if not (self._newest and self._newest_start):
            return self._start_of(0)
        if self._distributed and self._was_a_peek(self._newest):
            return self._newest_start.copy()
        position = self._newest.position
        following = position.following
        return self._start_of(position.epoch + 1 if following is None else following)

    def _was_a_peek(self, epoch: Epoch) -> bool:
        return not epoch.complete and epoch.recorder.batches <= 1

    def _follow_sampler(self) -> None:
        """Honour `sampler.set_epoch(n)`, which is how torch programs choose the epoch."""
        if self._sampler is not None and (epoch := self._sampler._take_chosen_epoch()) is not None:
            self.choose(epoch)

    def _start_of(self, epoch: int) -> Position:
        return Position(epoch, layout=self._parts.feed.layout())

    def _require_resumable(self) -> None:
        if reason := self._parts.feed.why_not_resumable():
            raise ValueError(f"this loader cannot be resumed exactly: {reason}")

    def _fingerprints(self) -> tuple[str, str]:
        spec = self._parts.spec
        dataset = spec.dataset.source if spec.is_stream else spec.dataset
        name = type(dataset).__name__
        with contextlib.suppress(TypeError, NotImplementedError):
            name += f" of {len(dataset)}"
        return f"{name} {spec.recipe().fingerprint()}".strip(), self._parts.feed.fingerprint()
