"""The process's shared threads.

They are daemons, unlike those of `concurrent.futures` and anyio, so that a stuck call cannot hold
up the exit. Nor does it hold up other jobs for long: a pool starts a thread in its place.
"""

import asyncio
import contextvars
import logging
import math
import queue
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from asyncloader.runtime.cpus import usable_cpus
from asyncloader.runtime.exit import at_exit
from asyncloader.runtime.fork import after_fork
from asyncloader.runtime.loop import background_loop, call_soon, unless_done

T = TypeVar("T")
Job = Callable[[], object]

_EXIT_GRACE = 0.5
_LONGEST_EXIT = 10.0
_pools: "weakref.WeakSet[ThreadPool]" = weakref.WeakSet()
_this_thread = threading.local()


class Executor(ABC):
    """Threads that take jobs."""

    @abstractmethod
    def submit(self, job: Job) -> None:
        """Queue a job, from any thread. The job must not raise."""

    @abstractmethod
    def is_current(self) -> bool:
        """Whether the caller is on one of these threads."""

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function` on one of the threads, in the caller's context.

        Cancelling returns at once: a call under way finishes unobserved.
        """
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        future: asyncio.Future[T] = loop.create_future()

        def job() -> None:
            if not future.cancelled():
                try:
                    outcome: Any = future.set_result, context.run(function, *args)
                except BaseException as error:
                    outcome = future.set_exception, raisable(error)
                call_soon(loop, unless_done, future, *outcome)

        self.submit(job)
        return await future


class _Worker(threading.Thread):
    busy_since = math.inf
    """When its job began; infinite while it has none."""


class ThreadPool(Executor):
    """Runs jobs in order of arrival on up to `limit` threads, which start on demand and stay.

    A thread whose job has taken more than `patience` seconds does not count towards the limit.
    """

    def __init__(self, name: str, limit: int, patience: float = 0.25) -> None:
        self.name = name
        self.limit = limit
        self._patience = patience
        self._reset()
        _pools.add(self)

    def submit(self, job: Job) -> None:
        self._jobs.put(job)
        self._find_thread()

    def is_current(self) -> bool:
        return vars(_this_thread).get("pool") is self

    def close(self) -> None:
        """End the threads once the queued jobs are done. Safe in a finaliser."""
        self._jobs.put(None)

    def _reset(self) -> None:
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._workers: list[_Worker] = []
        self._check_is_due = False

    def _find_thread(self) -> None:
        """Start a thread if a job needs one, or else look again when one may count as stuck."""
        if self._is_short_of_threads() and not self._start_thread() and not self._check_is_due:
            loop = background_loop()
            call_soon(loop, self._check_later, loop)

    def _check_later(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._check_is_due:
            self._check_is_due = True
            loop.call_later(self._patience, self._check_again)

    def _check_again(self) -> None:
        self._check_is_due = False
        while self._start_thread():
            pass
        self._find_thread()

    def _is_short_of_threads(self) -> bool:
        return self._jobs.qsize() > sum(w.busy_since == math.inf for w in self._workers)

    def _allowed_threads(self) -> int:
        long_ago = time.monotonic() - self._patience
        return self.limit + sum(worker.busy_since < long_ago for worker in self._workers)

    def _start_thread(self) -> bool:
        with self._lock:
            if not self._is_short_of_threads() or len(self._workers) >= self._allowed_threads():
                return False
            worker = _Worker(target=self._work, name=self.name, daemon=True)
            worker.start()
            self._workers = [*self._workers, worker]
        return True

    def _work(self) -> None:
        worker: Any = threading.current_thread()
        _this_thread.pool = self
        with self._lock:  # Ctrl-C may have come between its start and its listing
            self._workers = list(dict.fromkeys([*self._workers, worker]))
        while job := self._jobs.get():
            if len(self._workers) > self.limit and self._retire(worker):
                return self.submit(job)
            worker.busy_since = time.monotonic()
            if not self._jobs.empty():
                self._find_thread()
            try:
                job()
            except BaseException:  # a fault of ours, which must not cost the other loaders a thread
                logging.getLogger("asyncloader").exception("a job failed")
            worker.busy_since, job = math.inf, None
        return self._jobs.put(None)  # for the next thread

    def _retire(self, worker: _Worker) -> bool:
        """The newest threads go, so that a pool of one comes back to its first."""
        with self._lock:
            if worker not in self._workers[self._allowed_threads() :]:
                return False
            self._workers = [other for other in self._workers if other is not worker]
        return True


def give_up_place_in_pool() -> None:
    """For a job that is about to wait for other jobs, as a loader inside a transform does."""
    if pool := vars(_this_thread).get("pool"):
        worker: Any = threading.current_thread()
        worker.busy_since = -math.inf
        pool._find_thread()


def raisable(error: BaseException) -> BaseException:
    """`error`, or a RuntimeError if its type would silently end a loop or a task instead."""
    if isinstance(error, StopIteration | StopAsyncIteration | asyncio.CancelledError):
        wrapper = RuntimeError(f"the call raised {type(error).__name__}")
        wrapper.__cause__ = error
        return wrapper
    return error


cpu_pool = ThreadPool("asyncloader-cpu", usable_cpus())
"""For work that keeps a CPU busy: decoding, transforming, collating."""

blocking_pool = ThreadPool("asyncloader-blocking", 32, patience=2.0)
"""For calls that mostly wait."""


def _let_calls_return() -> None:
    """A daemon thread that comes back from C++ or Rust during finalisation aborts the process.

    A call that keeps a CPU busy is waited for longer than one that seems stuck.
    """
    started = last_progress = time.monotonic()
    while any(worker.busy_since < math.inf for pool in _pools for worker in pool._workers):
        spent = time.process_time()
        time.sleep(0.005)
        now = time.monotonic()
        if time.process_time() - spent > 0.001:
            last_progress = now
        if now > min(last_progress + _EXIT_GRACE, started + _LONGEST_EXIT):
            return


def _forget_threads() -> None:
    vars(_this_thread).clear()
    for pool in _pools:
        pool._reset()


at_exit(_let_calls_return)
after_fork(_forget_threads)
