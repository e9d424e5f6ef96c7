"""Gathering items into batches."""

import threading
from collections.abc import Callable
from typing import Any

from asyncloader.runtime.background import background_loop, call_soon


class Grouper:
    """Passes on each `size` items as a list, or fewer once the first has waited `max_wait`."""

    def __init__(
        self, size: int, max_wait: float | None, on_group: Callable[[list[Any]], None]
    ) -> None:
        self._size = size
        self._max_wait = max_wait
        self._on_group = on_group
        self._items: list[Any] = []
        self._lock = threading.Lock()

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

    def flush(self) -> None:
        self._expire(self._items)

    def _expire(self, items: list[Any]) -> None:
        with self._lock:
            if items and items is self._items:
                self._pass_on()

    def _pass_on(self) -> None:
        items, self._items = self._items, []
        self._on_group(items)
