"""Steps that run on threads, ahead of the consumer."""

import contextlib
import contextvars
import threading
from collections import deque
from time import perf_counter
from typing import TypeVar

from asyncloader.engine.consumer import Gate
from asyncloader.engine.route import Backlog, QueuedStage, Work, run_plain_steps
from asyncloader.engine.thread_tuner import ThreadTuner
from asyncloader.engine.together import LEAST_TOGETHER, MOST_TOGETHER, Together
from asyncloader.runtime.sample import SampleContext, current_sample
from asyncloader.runtime.threads import Executor

T = TypeVar("T")

_TURN = 0.01  # the longest that one loader keeps a shared thread from the others
_QUICK = 200e-6  # seconds a sample, above which the GIL is mostly free


class ThreadStage(QueuedStage):
    """Works through its queues on at most `threads` of an executor's threads.

    Each thread takes the next sample as soon as it is free, so a sample costs no hand-over.
    """

    def __init__(self, backlog: Backlog, executor: Executor, threads: int, tuned: bool) -> None:
        super().__init__(backlog)
        self.threads = threads
        self._executor = executor
        self._tuner = ThreadTuner(threads) if tuned else None
        self._context = contextvars.copy_context()
        self._lock = threading.Lock()
        self._running = 0
        self._seconds_each = 2 * _QUICK
        self._may_run = True

    def wake(self) -> None:
        self._start(self._tuner.threads if self._tuner else self.threads)

    def wake_for_queued(self) -> None:
        """For quick samples, a second thread would take the GIL and a CPU from the reading loop.

        If one cannot keep up, it starts the others at the end of its turn.
        """
        if self._tuner and self._seconds_each < _QUICK:
            self._start(1)
        else:
            self.wake()

    def _start(self, threads: int) -> None:
        with self._lock:
            more = max(0, min(self._available(), threads - self._running)) * self._may_run
            self._running += more
        for _ in range(more):
            self._executor.submit(self._take_turn)

    def pause(self) -> None:
        self._may_run = False

    def resume(self) -> None:
        self._may_run = True
        self.wake()

    def _take_turn(self) -> None:
        self._context.copy().run(self._work)

    def _work(self) -> None:
        context = SampleContext()
        current_sample.set(context)
        take, started, running, count, seconds = self._take, perf_counter(), self._running, 0, 0.0
        while self._may_run and seconds <= _TURN:
            try:
                work = take()
            except IndexError:
                break
            if (together := work[2].together) and together.is_wanted():
                count += self._run_together(context, work, together) - 1
            else:
                run_plain_steps(context, work)
            count, seconds = count + 1, perf_counter() - started
        with self._lock:
            if self._tuner and seconds > _TURN:
                self._tuner.observe(seconds / count, max(running, self._running))
            if count:
                self._seconds_each += (seconds / count - self._seconds_each) / 4
            self._running -= 1
        if seconds > _TURN or self._fresh:
            self.wake()
        else:
            self.wake_for_queued()

    def _run_together(self, context: SampleContext, first: Work, together: Together) -> int:
        """Run `first` with the work that follows it at the same step, and say how much that was."""
        works, take, node = [first], self._take, first[2]
        with contextlib.suppress(IndexError):
            for _ in range(MOST_TOGETHER - 1):
                if (work := take())[2] is not node:
                    self._begun.appendleft((work, 0))  # it keeps its place in the queue
                    self.wake()
                    break
                works.append(work)
        if len(works) < LEAST_TOGETHER:
            for work in works:
                run_plain_steps(context, work)
        else:
            together.run(context, works)
        return len(works)


class GatedStage(ThreadStage):
    """One call at a time, and only while the consumer waits: for steps that may draw."""

    def __init__(self, backlog: Backlog, executor: Executor, gate: Gate) -> None:
        super().__init__(backlog, executor, threads=1, tuned=False)
        self._gate = gate
        self._paused = False

    def put_back(self, work: Work, reason: BaseException) -> None:
        self._may_run = False
        self._begun.appendleft((work, 0))
        self._gate.when_open(self._on_open)
        if work[2].stage is not self:
            self.redistribute()

    def pause(self) -> None:
        self._paused, self._may_run = True, False

    def resume(self) -> None:
        self._paused = False
        super().resume()

    def redistribute(self) -> None:
        """Some steps have been found not to draw, so their work goes to where it belongs."""
        for work, size in _emptied(self._begun):
            self._backlog.remove(size)
            (work[2].stage or self).hand_over(work)
        for work in _emptied(self._fresh):
            (work[2].stage or self).add([work])

    def _on_open(self) -> None:
        if not self._paused:
            super().resume()


def _emptied(queue: deque[T]) -> list[T]:
    taken = []
    with contextlib.suppress(IndexError):  # a thread may be taking from it too
        while True:
            taken.append(queue.popleft())
    return taken
