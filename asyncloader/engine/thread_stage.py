"""The engine's thread stage."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable
from time import perf_counter

from asyncloader.engine.batch import Work
from asyncloader.engine.crowding import Crowding
from asyncloader.runtime.sample import SampleContext, current_sample
from asyncloader.runtime.threads import ThreadPool, cpu_pool, exiting

_TURN = 0.01  # the longest that one loader keeps a shared thread from the others


class Decoders:
    """Works through a queue on at most `threads` of a shared pool's threads.

    Each thread takes the next sample as soon as it is free, so a sample costs no hand-over.
    """

    def __init__(
        self,
        pool: ThreadPool,
        threads: int,
        handle: Callable[[SampleContext, Work], None],
        in_order: bool,
    ) -> None:
        self.pool = pool
        self.threads = threads
        self._crowding = Crowding(threads)
        # Calls on other pools may wait for each other, and overtaking a slow sample takes a thread.
        self._may_use_fewer = pool is cpu_pool and in_order
        self._handle = handle
        self._context = contextvars.copy_context()
        self._queue: deque[Work] = deque()
        self._lock = threading.Lock()
        self._running = 0
        self._stopped = False

    def add(self, work: Iterable[Work]) -> None:
        """Queue work, from any thread."""
        self._queue.extend(work)
        with self._lock:
            more = max(0, min(len(self._queue), self._crowding.threads - self._running))
            self._running += more
        for _ in range(more):
            self.pool.submit(self._take_turn)

    def stop(self) -> None:
        self._stopped = True
        self._queue.clear()

    def _take_turn(self) -> None:
        self._context.copy().run(self._drain)

    def _drain(self) -> None:
        cursor = SampleContext()
        current_sample.set(cursor)
        take, handle = self._queue.popleft, self._handle
        started, running, count = perf_counter(), self._running, 0
        while not self._stopped:
            try:
                work = take()
            except IndexError:
                with self._lock:
                    if not self._queue:
                        self._running -= 1
                        return
                continue
            handle(cursor, work)
            count += 1
            if (seconds := perf_counter() - started) > _TURN:
                self._end_turn(seconds / count, running)
                return

    def _end_turn(self, seconds_each: float, running: int) -> None:
        with self._lock:
            if self._may_use_fewer:
                self._crowding.observe(seconds_each, max(running, self._running))
            self._running -= 1
        if not exiting.is_set():
            self.add(())
