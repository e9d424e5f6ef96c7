"""One thread for all calls on an object that need not be thread-safe."""

import contextlib
import threading
import weakref
from collections import Counter, deque

from asyncloader.runtime.fork import after_fork
from asyncloader.runtime.threads import Executor, Job, ThreadPool

# Past this many objects, they share threads. One whose neighbour is stuck moves to a new thread.
_shared = [ThreadPool("asyncloader-own", 1, patience=2.0) for _ in range(32)]
_by_owner: "weakref.WeakValueDictionary[int, OwnThread]" = weakref.WeakValueDictionary()


class OwnThread(Executor):
    """Runs one object's jobs in order, one at a time, and on the same thread."""

    def __init__(self, pool: ThreadPool) -> None:
        self.pool = pool
        self._reset()

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        self._schedule()

    def is_current(self) -> bool:
        return self.pool.is_current()

    def _reset(self) -> None:
        self._jobs: deque[Job] = deque()
        self._scheduled = threading.Lock()

    def _schedule(self) -> None:
        """The pool gets one job at a time, so a slow one never makes it start another thread."""
        if self._jobs and self._scheduled.acquire(blocking=False):
            self.pool.submit(self._run_next)

    def _run_next(self) -> None:
        try:
            if self._jobs:
                self._jobs.popleft()()
        finally:
            self._scheduled.release()
            self._schedule()


def own_thread(
    owner: object, *, beside: OwnThread | None = None, private: bool = False
) -> OwnThread:
    """`owner`'s thread. If it has none yet, it gets that of `beside`, a private one, or any."""
    if thread := _by_owner.get(id(owner)):
        return thread
    if private:
        thread = OwnThread(ThreadPool("asyncloader-own", 1, patience=2.0))
        weakref.finalize(thread, thread.pool.close).atexit = False
    elif beside:
        thread = OwnThread(beside.pool)
    else:
        owners = Counter(other.pool for other in _all_threads())
        thread = OwnThread(min(_shared, key=owners.__getitem__))
    thread = _by_owner.setdefault(id(owner), thread)
    # The finaliser keeps the thread while the owner lives. Without one, it is kept while in use.
    with contextlib.suppress(TypeError):
        weakref.finalize(owner, id, thread).atexit = False
    return thread


def _all_threads() -> list[OwnThread]:
    return [thread for ref in _by_owner.valuerefs() if (thread := ref())]


def _forget_jobs() -> None:
    for thread in _all_threads():
        thread._reset()


after_fork(_forget_jobs)
