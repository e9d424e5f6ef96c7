"""Keeps a fork from cutting through code that a child could not run again.

A child has only the thread that forked. A lock that another thread held at that moment stays
taken for ever, and imports, SQLite, OpenSSL and the clouds' libraries all have such locks.
"""

import os
import threading
import time
from collections.abc import Callable

_LONGEST_WAIT = 10.0  # a stuck thread must not stop the program from forking


class ForkGuard:
    """`os.fork` waits until no other thread is inside this context, and new entries wait for it.

    Any number of threads may be inside. None may await there.
    """

    def __init__(self) -> None:
        self.before_fork: list[Callable[[], None]] = []
        """Called once the other threads have left."""
        self._inside: list[int] = []  # list operations are atomic, so entering takes no lock
        self._forking = threading.Lock()
        self._forker: int | None = None

    def __enter__(self) -> None:
        thread = threading.get_ident()
        self._inside.append(thread)
        while self._forker not in (None, thread) and self._inside.count(thread) == 1:
            self._inside.remove(thread)
            with self._forking:
                self._inside.append(thread)

    def __exit__(self, *_: object) -> None:
        self._inside.remove(threading.get_ident())

    def _close(self) -> None:
        self._forking.acquire()
        self._forker = threading.get_ident()
        deadline = time.monotonic() + _LONGEST_WAIT
        while set(self._inside) - {self._forker} and time.monotonic() < deadline:
            time.sleep(0.001)
        for callback in self.before_fork:
            callback()

    def _open(self) -> None:
        if self._forker == threading.get_ident():  # Ctrl-C may have cut `_close` short
            self._forker = None
            self._forking.release()

    def _open_in_child(self) -> None:
        self._inside = [thread for thread in self._inside if thread == threading.get_ident()]
        self._forking, self._forker = threading.Lock(), None


no_fork = ForkGuard()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=no_fork._close, after_in_parent=no_fork._open, after_in_child=no_fork._open_in_child
    )
