"""The feed of torch's samplers and of the frameworks' wrappers, which have no state of their own.

To resume, the sampler goes back to the start of the epoch, and the delivered indices are passed
over without being loaded.
"""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

from asyncloader.datasets.streams.shuffle import ShuffleBuffer
from asyncloader.loader.feeds.base import Batching, EpochStart
from asyncloader.loader.feeds.batching import FIRST_ITEM, StreamBatcher
from asyncloader.loader.feeds.pulled import PulledFeed
from asyncloader.loader.feeds.pulling import PlainPull, Timing
from asyncloader.loader.position import Mark, Position
from asyncloader.loader.window import Producer
from asyncloader.samplers.rewinding import Rewinder, Saved
from asyncloader.samplers.share import RankShare
from asyncloader.samplers.stock import layers_of


class ReplayedFeed(PulledFeed):
    def __init__(self, source: Any, rewinder: Rewinder, batching: Batching, on_thread: bool):
        super().__init__(source, batching, on_thread)
        self._rewinder = rewinder

    def batches_in(self, position: Position) -> int | None:
        with contextlib.suppress(TypeError):  # a user's sampler inside it may have no length
            return len(self)
        return None

    def fingerprint(self) -> str:
        wrappers = [
            layer.fingerprint()
            if type(layer) is RankShare
            else f"BatchSampler({layer.batch_size}, drop_last={layer.drop_last})"
            for layer in layers_of(self.source)[:-1]
        ]
        return " over ".join([*wrappers, self._rewinder.fingerprint()])

    def layout(self) -> dict[str, Any]:
        shared = next((s for s in self._samplers() if hasattr(s, "num_replicas")), None)
        place = {} if shared is None else {"rank": shared.rank, "ranks": shared.num_replicas}
        return super().layout() | place

    def why_not_resumable(self) -> str | None:
        return None

    def follow_seed(self, wholly: bool) -> None:
        self._rewinder.follow_seed(wholly)

    def take_chosen_epoch(self) -> int | None:
        ours = super().take_chosen_epoch()
        return self._rewinder.take_chosen_epoch() if ours is None else ours

    def saved_mark(self, mark: Mark | None) -> Mark:
        mark = mark or {"start": FIRST_ITEM}
        saved = mark["start"].get("drawn") or self._rewinder.save()
        name = "drawn" if "drawn" in mark["start"] else "to_draw"
        return mark | {"start": FIRST_ITEM | {name: saved | self._rewinder.surroundings()}}

    def adopt(self, position: Position, in_order: bool) -> None:
        mark, layout = position.mark or {}, self.layout()
        if in_order and "rank" in layout and position.layout.get("rank") != layout["rank"]:
            # Ranks in step are at the same place in their shares, where the items differ.
            position.layout["rank"] = layout["rank"]
            mark.pop("check", None)
        super().adopt(position, in_order)
        try:
            has_begun = "drawn" in mark["start"]
            self._rewinder.load(mark["start"]["drawn" if has_begun else "to_draw"], has_begun)
        except (KeyError, TypeError, RuntimeError) as error:
            raise ValueError(f"the state is damaged: the sampler's part gives {error!r}") from error
        position.mark = mark if has_begun else None
        if has_begun and self._rewinder.moves_on() and position.next == self.batches_in(position):
            # The program may go straight to the next epoch, which is drawn from this one's end.
            with self._rewinder.drawing(mark["start"]["drawn"], 0, position.epoch):
                deque(_begun(self.source), maxlen=0)

    def _producer(self, start: EpochStart) -> Producer:
        self._begin_epoch(start.position.epoch)
        batcher = _Replay(self.source, self._rewinder, self.batching, start)
        timing = Timing.AHEAD if self._on_thread else Timing.IN_CALL
        return PlainPull(self.source, batcher, start, timing)


class _Replay(StreamBatcher):
    """Each of its marks leads back to the epoch's first item."""

    def __init__(self, source: Any, rewinder: Rewinder, batching: Batching, start: EpochStart):
        super().__init__(source, ShuffleBuffer(0, 1, 0, 0), batching, start)
        self._rewinder, self._epoch_start = rewinder, start

    def push_all(self, source: Any) -> Iterator[None]:
        start, position = self._epoch_start, self._epoch_start.position
        saved: Saved | None = self._start.get("drawn")
        with self._rewinder.drawing(saved, start.order_seed, position.epoch) as drawn:
            items = _begun(source)
        if saved is None:
            self._start = FIRST_ITEM | {"drawn": drawn}
            position.mark = {"start": self._start}
        return super().push_all(items)


def _begun(sampler: Any) -> Iterator[Any]:
    """Its items, of which the first has been drawn."""
    items: Iterator[Any] = iter(())
    first = []
    # A sampler whose state is from the end of an epoch may give nothing once. A wrapper that
    # counts on its length then raises.
    with contextlib.suppress(IndexError):
        first = list(itertools.islice(items := (item for item in sampler), 1))
    return itertools.chain(first, items) if first else iter(sampler)
