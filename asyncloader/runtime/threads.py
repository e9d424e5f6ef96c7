"""The process's shared threads.

They are daemons, unlike those of `concurrent.futures` and anyio, so that a stuck call cannot hold
up the exit.
"""

import asyncio
import atexit
import contextvars
import logging
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from asyncloader.runtime.cpus import usable_cpus
from asyncloader.runtime.loop import call_soon, unless_done

T = TypeVar("T")

_EXIT_GRACE = 0.5
_pools: list["ThreadPool"] = []
_this_thread = threading.local()

exiting = threading.Event()
"""Set when the interpreter starts to shut down: long jobs should return."""

Wrap = Callable[["ThreadPool", Callable[..., Any]], Callable[..., Any]]
wrap_calls = contextvars.ContextVar[Wrap | None]("asyncloader.wrap_calls", default=None)
"""Where set, `pool.run(function)` calls what this returns for the pool and the function."""


class ThreadPool:
    """Runs jobs in order of arrival on up to `limit` threads, which start on demand and stay."""

    def __init__(self, name: str, limit: int) -> None:
        self.name = name
        self.limit = limit
        self._reset()
        _pools.append(self)

    def _reset(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def submit(self, job: Callable[[], object]) -> None:
        """Queue a job, from any thread. The job must not raise."""
        with self._lock:
            self._unfinished += 1
            grow = self._threads < min(self._unfinished, self.limit)
            self._threads += grow
        self._jobs.put(job)
        if grow:
            threading.Thread(target=self._work, name=self.name, daemon=True).start()

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function` on one of the threads, in the caller's context.

        Cancelling returns at once: a call under way finishes unobserved.
        """
        if wrap := wrap_calls.get():
            function = wrap(self, function)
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

    def is_current(self) -> bool:
        """Whether the caller is on one of this pool's threads."""
        return vars(_this_thread).get("pool") is self

    def _work(self) -> None:
        _this_thread.pool = self
        while not exiting.is_set():
            try:
                self._jobs.get()()
            except BaseException:  # a fault of ours, which must not cost the other loaders a thread
                logging.getLogger("asyncloader").exception("a job failed")
            with self._lock:
                self._unfinished -= 1


def raisable(error: BaseException) -> BaseException:
    """`error`, or a RuntimeError if its type would silently end a loop or a task instead."""
    if isinstance(error, StopIteration | StopAsyncIteration | asyncio.CancelledError):
        wrapper = RuntimeError(f"the call raised {type(error).__name__}")
        wrapper.__cause__ = error
        return wrapper
    return error


cpu_pool = ThreadPool("asyncloader-cpu", usable_cpus())
"""For work that keeps a CPU busy: decoding, transforming, collating."""

blocking_pool = ThreadPool("asyncloader-blocking", 32)
"""For calls that mostly wait."""

_lanes = [ThreadPool("asyncloader-lane", 1) for _ in range(32)]
_lane_of: dict[int, ThreadPool] = {}


def lane_for(owner: object) -> ThreadPool:
    """The one thread that makes all calls on `owner`, which need not be thread-safe."""
    key = id(owner)
    if key not in _lane_of:
        try:
            weakref.finalize(owner, _lane_of.pop, key, None)
        except TypeError:  # its end cannot be seen, so it gets no entry
            return _lanes[-1 - (key >> 4) % len(_lanes)]
        taken = list(_lane_of.values())
        return _lane_of.setdefault(key, min(_lanes, key=taken.count))
    return _lane_of[key]


@atexit.register
def _let_calls_return() -> None:
    # A daemon thread that comes back from C++ or Rust during finalisation aborts the process.
    exiting.set()
    deadline = time.monotonic() + _EXIT_GRACE
    while time.monotonic() < deadline and any(p._unfinished > p._jobs.qsize() for p in _pools):
        time.sleep(0.002)


def _forget_threads() -> None:
    for pool in _pools:
        pool._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
