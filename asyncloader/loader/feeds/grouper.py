"""Gathering items into batches."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from asyncloader.loader.flow import Flow
from asyncloader.runtime.loop import background_loop, call_soon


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

    def push_all(self, source: Iterable[Any], flow: Flow) -> Iterator[None]:
        """`push` each item, where there is no `max_wait`. Yields after a group, or on a pause."""
        items, size = self._items, self._size
        for item in source:
            items.append(item)
            if len(items) >= size:
                self._pass_on()
                items = self._items
                yield
            elif flow.run is None:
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
