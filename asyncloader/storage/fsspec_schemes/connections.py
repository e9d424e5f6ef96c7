"""The file systems that are open for one server."""

import contextlib
import math
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from asyncloader.runtime.fork import after_fork


class Connections:
    """Lends each to one thread at a time, since many file systems are a single connection.

    Servers refuse a rush of logins, so they are opened one by one. Once one is refused, only half
    of those that are open are kept, which leaves room for other processes.
    """

    def __init__(self, kind: Any, settings: dict[str, Any]) -> None:
        self.kind, self.settings = kind, settings
        self._changed = threading.Condition()
        self._idle: list[Any] = []
        self._count = 0
        self._most = math.inf
        self._is_opening = False
        self._shared: Any = None  # one that has an event loop serves all threads

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Any]:
        """Blocks. After a failure, other than a missing file, the connection is not used again."""
        while (system := self._take() or self._open()) is None:
            pass
        is_sound = False
        try:
            yield system
            is_sound = True
        except FileNotFoundError:
            is_sound = True
            raise
        finally:
            if system is not self._shared:
                self._give_back(system if is_sound else None)

    def _take(self) -> Any:
        """None if it is this thread's turn to open another."""
        with self._changed:
            while not (self._shared or self._idle):
                if not self._is_opening and self._count < self._most:
                    self._is_opening = True
                    return None
                self._changed.wait()
            return self._shared or self._idle.pop()

    def _open(self) -> Any:
        """None if the server refuses, but others are open that can be waited for."""
        system = None
        try:
            system = self.kind(**self.settings, skip_instance_cache=True)
        except Exception:
            if not self._count:
                raise
            self._most = max(self._count // 2, 1)
        finally:
            with self._changed:
                self._count += system is not None
                self._is_opening = False
                self._shared = system if system and system.async_impl else None
                self._changed.notify_all()
        return system

    def _give_back(self, system: Any) -> None:
        with self._changed:
            if system is None or self._count > self._most:
                self._count -= 1
            else:
                self._idle.append(system)
            self._changed.notify()


_in_use = weakref.WeakSet[Connections]()
_lock = threading.Lock()


def shared_connections(kind: Any, settings: dict[str, Any]) -> Connections:
    """All readers that log in alike share them, as the server counts their logins together."""
    with _lock:
        for connections in _in_use:
            if connections.kind is kind and connections.settings == settings:
                return connections
        _in_use.add(connections := Connections(kind, settings))
        return connections


def _leave_to_the_parent() -> None:
    global _lock
    _lock = threading.Lock()
    _in_use.clear()


after_fork(_leave_to_the_parent)
