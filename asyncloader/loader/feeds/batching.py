"""From a source's items to batches, and back to the same place among them later."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from asyncloader.collate.digest import digest
from asyncloader.datasets.recipe import as_list
from asyncloader.datasets.streams.composite import Progress
from asyncloader.datasets.streams.hugging_face import has_own_buffer
from asyncloader.datasets.streams.shuffle import NOTHING, ShuffleBuffer
from asyncloader.engine.messages import BatchRequest
from asyncloader.loader.feeds.base import SPARES, Batching, EpochStart
from asyncloader.loader.feeds.quota import Quota
from asyncloader.loader.position import Mark
from asyncloader.loader.window import Window
from asyncloader.runtime.loop import background_loop, call_soon
from asyncloader.runtime.states import has_state

FIRST_ITEM: Mark = {"number": 0, "position": 0, "seen": 0}


class StreamBatcher:
    """Shuffles and groups a source's items. The thread or task that reads the source pushes them.

    A request's mark leads back to *before* its own items, and has a digest of them. A resumed run
    replays them and compares, so a source that does not come back to the same place is refused
    instead of losing or repeating samples.
    """

    window: Window
    push: Callable[[Any], bool]
    """Takes the source's next item, and says whether the window may have filled."""

    def __init__(
        self,
        source: Any,
        buffer: ShuffleBuffer,
        batching: Batching,
        start: EpochStart,
        quota: Quota | None = None,
    ) -> None:
        self._source = source if has_state(source) else None
        self._name = "the stream" if isinstance(source, Progress) else type(source).__name__
        self._buffer = buffer
        self._batching, self._quota = batching, quota
        self._seed, position = start.seed, start.position
        self._grouper = Grouper(
            batching.size or 1,
            batching.max_wait,
            self._add_batch,
            lambda: self.window.has_results(),
        )
        self.catch_up = self._grouper.catch_up
        self.push = self._shuffle_and_group if buffer.is_needed else self._grouper.push
        if quota:  # its source is a `Progress`, which needs no buffer
            self.push = self._group_within_quota
        self._resumed = position.copy()
        mark = position.mark or {}
        self._check = mark.get("check")
        self._skip_to = mark.get("skip_to", 0)
        self._start = mark.get("start") or FIRST_ITEM
        self._number, self._position = self._start["number"], self._start["position"]
        self._may_be_spent = self._source is not None and not self._start["number"]
        buffer.seen = self._start["seen"]
        # What a buffer or the spares hold is in no snapshot, so those replay from the beginning.
        is_replayed = buffer.buffer_size or batching.spares or has_own_buffer(source)
        self._advances = self._source is not None and not is_replayed
        self._recent: deque[Any] = deque(maxlen=2 * max(SPARES, batching.size or 0))
        self._held: list[tuple[BatchRequest, Mark]] = []
        if "source" in self._start:
            source.load_state_dict(copy.deepcopy(self._start["source"]))
        elif self._source is not None:
            self._start = self._here()
        position.mark = position.mark or {"start": self._start}

    def has_room(self) -> bool:
        """Whether to take the source's next item now."""
        quota = self._quota
        return self.window.has_room() and (quota is None or quota.may_begin_batch(self._position))

    def push_all(self, source: Iterable[Any]) -> Iterator[None]:
        """Push each item, and yield whenever the window may have filled or the window is paused."""
        window, push = self.window, self.push
        if self._buffer.is_needed or self._quota or self._batching.max_wait is not None:
            return (None for item in source if push(item) or window.is_paused)
        return self._grouper.push_all(
            source, window
        )  # a call for each item would take a fifth more

    def _shuffle_and_group(self, item: Any) -> bool:
        item = self._buffer.push(item)
        return item is not NOTHING and self._grouper.push(item)

    def _group_within_quota(self, item: Any) -> bool:
        assert self._quota
        if self._grouper.push(item):
            return True
        if self._position + self._grouper.count < self._quota.end(self._position):
            return False
        self._grouper.flush()
        return True

    def needs_another_pass(self) -> bool:
        """Whether the source gave nothing because its state says that the last epoch is over."""
        spent, self._may_be_spent = self._may_be_spent, False
        return spent and not (self._position or self._buffer.seen or self._grouper.count)

    def push_buffered(self) -> bool:
        """After the source's end: pass on what the buffer holds, up to a batch. False when done."""
        return any(self._grouper.push(item) for item in self._buffer.drain())

    def flush(self) -> None:
        if not self._batching.drop_last:
            self._grouper.flush()

    def finish(self) -> None:
        self.flush()
        self._release_held()
        if self._check:
            raise self._not_the_same("ended early")

    def _add_batch(self, items: list[Any]) -> None:
        batching = self._batching
        indices = items if batching.size else as_list(items[0])
        positions = range(self._position, self._position + len(indices))
        request = BatchRequest(self._number, indices, positions, self._seed)
        mark: Mark = {"start": self._start, "check": [request.number, digest(indices)]}
        if self._check and self._check[0] == request.number:
            if self._check != mark["check"]:
                raise self._not_the_same("gave other items")
            self._check = None
        self._number, self._position = request.number + 1, positions.stop
        if self._advances:
            self._start = self._here()
        self._held.append((request, mark))
        if batching.spares:
            self._recent.extend(indices)
        # The first batches wait until there are enough indices to choose replacements from.
        if not batching.spares or len(self._recent) >= SPARES:
            self._release_held()

    def _release_held(self) -> None:
        held, self._held = self._held, []
        for request, mark in held:
            if request.positions and (skipped := self._skip_to - request.positions[0]) > 0:
                request.indices = request.indices[skipped:]
                request.positions = request.positions[skipped:]
            if request.positions and not self._resumed.is_delivered(request.number):
                request.spares = list(self._recent)
                self.window.add(request, mark)

    def _here(self) -> Mark:
        assert self._source is not None
        state = self._source.state_dict()
        state = state if isinstance(self._source, Progress) else copy.deepcopy(state)
        seen = self._buffer.seen
        return {"number": self._number, "position": self._position, "seen": seen, "source": state}

    def _not_the_same(self, how: str) -> ValueError:
        return ValueError(
            f"cannot resume exactly: {self._name} {how} when replayed from the saved state. Its "
            "data must be unchanged, and a state_dict() must cover its position, up to and "
            "including the item just yielded, and any random order"
        )


class Grouper:
    """Passes on each `size` items as a list, or fewer once the first has waited `max_wait`.

    While the consumer `is_behind`, an overdue group goes on filling: cutting it would only
    lengthen the queue.
    """

    def __init__(
        self,
        size: int,
        max_wait: float | None,
        on_group: Callable[[list[Any]], None],
        is_behind: Callable[[], bool],
    ) -> None:
        self._size = size
        self._max_wait = max_wait
        self._on_group = on_group
        self._items: list[Any] = []
        self._is_behind = is_behind
        self._overdue: list[Any] | None = None
        self._lock = threading.Lock()

    @property
    def count(self) -> int:
        return len(self._items)

    def push(self, item: Any) -> bool:
        """Add an item, and say whether the window may have filled since the last one."""
        if self._max_wait is None:  # no timer, so nothing else touches the items
            self._items.append(item)
            if len(self._items) < self._size:
                return False
            self._pass_on()
            return True
        with self._lock:
            self._items.append(item)
            if len(self._items) >= self._size:
                self._pass_on()
            elif len(self._items) == 1:
                # The background loop keeps time even while the caller's is blocked.
                loop = background_loop()
                call_soon(loop, loop.call_later, self._max_wait, self._expire, self._items)
        return True

    def push_all(self, source: Iterable[Any], window: Window) -> Iterator[None]:
        """`push` each item, where there is no `max_wait`. Yields after a group, or on a pause."""
        items, size = self._items, self._size
        for item in source:
            items.append(item)
            if len(items) >= size:
                self._pass_on()
                items = self._items
                yield
            elif window.is_paused:
                yield

    def flush(self) -> None:
        with self._lock:
            if self._items:
                self._pass_on()

    def catch_up(self) -> None:
        """The consumer has taken a batch, so an overdue group may be wanted now."""
        if self._overdue is self._items:
            self._expire(self._overdue)

    def _expire(self, items: list[Any]) -> None:
        with self._lock:
            if items is self._items:
                self._overdue = items
                if not self._is_behind():
                    self._pass_on()

    def _pass_on(self) -> None:
        items, self._items = self._items, []
        self._on_group(items)
