"""From the items of a user's sampler or a stream to tickets, and back to the same place later."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from asyncloader.collate.digest import digest
from asyncloader.datasets.recipe import as_list
from asyncloader.datasets.streams.shuffle import NOTHING, ShuffleBuffer
from asyncloader.engine.messages import BatchRequest
from asyncloader.loader.feeds.grouper import Grouper
from asyncloader.loader.feeds.indexed import SPARES
from asyncloader.loader.flow import Flow, Mark
from asyncloader.loader.position import Position


@dataclass(frozen=True)
class Batching:
    size: int | None
    """None if each item is a whole batch of indices."""
    drop_last: bool = False
    max_wait: float | None = None
    spares: bool = False


def has_state(source: Any) -> bool:
    return hasattr(source, "state_dict") and hasattr(source, "load_state_dict")


class Cutter:
    """Mixes and groups a source's items. The thread or task that reads the source pushes them.

    A ticket's mark leads back to *before* its own items, and has a digest of them. A resumed run
    replays them and compares, so a source that does not come back to the same place is refused
    instead of losing or repeating samples.
    """

    flow: Flow
    push: Callable[[Any], bool]
    """Takes the source's next item, and says whether the window may have filled."""

    def __init__(
        self, source: Any, mixer: ShuffleBuffer, batching: Batching, position: Position, seed: int
    ) -> None:
        self._source = source if has_state(source) else None
        self._name = type(source).__name__
        self._mixer = mixer
        self._batching = batching
        self._seed = seed
        self._grouper = Grouper(
            batching.size or 1, batching.max_wait, self._cut, lambda: self.flow.is_ahead()
        )
        self.catch_up = self._grouper.catch_up
        self.push = self._mix_and_group if mixer.is_needed else self._grouper.push
        self._resumed = position.copy()
        mark = position.mark or {}
        self._check = mark.get("check")
        self._skip_to = mark.get("skip_to", 0)
        self._start = mark.get("start") or {"number": 0, "position": 0, "seen": 0}
        self._number, self._position = self._start["number"], self._start["position"]
        self._may_be_spent = self._source is not None and not self._start["number"]
        mixer.seen = self._start["seen"]
        # What a buffer or the spares hold is in no snapshot, so those replay from the beginning.
        self._advances = self._source is not None and not (mixer.buffer_size or batching.spares)
        self._recent: deque[Any] = deque(maxlen=2 * max(SPARES, batching.size or 0))
        self._held: list[tuple[BatchRequest, Mark]] = []
        if "source" in self._start:
            source.load_state_dict(copy.deepcopy(self._start["source"]))
        elif self._source is not None:
            self._start = self._here()
        position.mark = position.mark or {"start": self._start}

    def push_all(self, source: Iterable[Any]) -> Iterator[None]:
        """Push each item, and yield whenever the window may have filled or the flow is paused."""
        flow, push = self.flow, self.push
        if self._mixer.is_needed or self._batching.max_wait is not None:
            return (None for item in source if push(item) or flow.run is None)
        return self._grouper.push_all(source, flow)  # a call for each item would take a fifth more

    def _mix_and_group(self, item: Any) -> bool:
        item = self._mixer.push(item)
        return item is not NOTHING and self._grouper.push(item)

    def needs_another_pass(self) -> bool:
        """Whether the source gave nothing because its state says that the last epoch is over."""
        spent, self._may_be_spent = self._may_be_spent, False
        return spent and not (self._position or self._mixer.seen or self._grouper.count)

    def push_buffered(self) -> bool:
        """After the source's end: pass on what the mixer holds, up to a batch. False when done."""
        return any(self._grouper.push(item) for item in self._mixer.drain())

    def flush(self) -> None:
        if not self._batching.drop_last:
            self._grouper.flush()

    def finish(self) -> None:
        self.flush()
        self._release_held()
        if self._check:
            raise self._not_the_same("ended early")

    def _cut(self, items: list[Any]) -> None:
        batching = self._batching
        indices = items if batching.size else as_list(items[0])
        positions = range(self._position, self._position + len(indices))
        ticket = BatchRequest(self._number, indices, positions, self._seed)
        mark = {"start": self._start, "check": [ticket.number, digest(indices)]}
        if self._check and self._check[0] == ticket.number:
            if self._check != mark["check"]:
                raise self._not_the_same("gave other items")
            self._check = None
        self._number, self._position = ticket.number + 1, positions.stop
        if self._advances:
            self._start = self._here()
        self._held.append((ticket, mark))
        if batching.spares:
            self._recent.extend(indices)
        # The first batches wait until there are enough indices to choose replacements from.
        if not batching.spares or len(self._recent) >= SPARES:
            self._release_held()

    def _release_held(self) -> None:
        held, self._held = self._held, []
        for ticket, mark in held:
            if ticket.positions and (skipped := self._skip_to - ticket.positions[0]) > 0:
                ticket.indices = ticket.indices[skipped:]
                ticket.positions = ticket.positions[skipped:]
            if ticket.positions and not self._resumed.is_delivered(ticket.number):
                ticket.spares = list(self._recent)
                self.flow.add(ticket, mark)

    def _here(self) -> Mark:
        assert self._source is not None
        state = copy.deepcopy(self._source.state_dict())
        seen = self._mixer.seen
        return {"number": self._number, "position": self._position, "seen": seen, "source": state}

    def _not_the_same(self, how: str) -> ValueError:
        return ValueError(
            f"cannot resume exactly: {self._name} {how} when replayed from the saved state. Its "
            "data must be unchanged, and a state_dict() must cover its position, up to and "
            "including the item just yielded, and any random order"
        )
