"""How many requests one host gets at a time, and how closely they follow each other."""

import asyncio
import contextvars
import math
from time import monotonic

from asyncloader.storage.http.concurrency import ConcurrencyTuner
from asyncloader.storage.http.pacing import Pacer
from asyncloader.storage.http.places import Places

POLITE_REQUESTS = 8
"""The most at a time for one of a list's many hosts."""

_CALM = 10.0  # times the pacer's time scale: a host that has refused nothing for so long is free
_QUIET_AFTER_THROTTLING = 1.0
_TIMER_STEP = 0.002  # a loop's timers are this coarse, so shorter gaps are kept on average


class Admission(Places):
    """The queue for one host. It has a tuner and a pacer only while the host refuses requests."""

    def __init__(self, loop: asyncio.AbstractEventLoop, capacity: int, timeout: float) -> None:
        super().__init__(loop, POLITE_REQUESTS)
        self.no_hedges_until = -math.inf
        self.pacer: Pacer | None = None
        self._capacity, self._timeout = capacity, timeout
        self._most = float(POLITE_REQUESTS)
        self._tuner: ConcurrencyTuner | None = None
        self._refused_at = self._next_start = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    def lift_polite_limit(self) -> None:
        self._most = math.inf
        self._set_limit()

    def hold_hedges(self, seconds: float) -> None:
        until = monotonic() + max(seconds, _QUIET_AFTER_THROTTLING)
        self.no_hedges_until = max(self.no_hedges_until, until)

    def answered(self, now: float, seconds: float, size: int) -> None:
        """Needed only while there is a `pacer`."""
        assert self._tuner
        assert self.pacer
        is_calm = now - self._refused_at > _CALM * self.pacer.time_scale
        if is_calm and not (self._is_paced and self._waiting):
            self._tuner = self.pacer = None
        else:
            self._tuner.succeeded(now, seconds, size)
            self.pacer.answered(now)
        self._set_limit()

    def refused(self, now: float, sent_at: float, retry_after: float) -> None:
        """The host asked us to slow down, or a read ran out of time."""
        self._tuner = self._tuner or self._new_tuner(now, self.active + 1)
        self.pacer = self.pacer or Pacer(now)
        self._refused_at = now
        self._tuner.refused(now)
        self.pacer.refused(now, sent_at, retry_after)
        if self.pacer.is_pacing and not self._is_paced:
            self._next_start = now + self.pacer.gap(now)
        self._set_limit()

    def recovered(self, now: float, waiting: int) -> None:
        """A host that served nothing at all said little about our load."""
        if self._tuner:
            self._tuner = self._new_tuner(now, self.active + waiting)
            self._tuner.hold()
            self._set_limit()

    def _new_tuner(self, now: float, value: int) -> ConcurrencyTuner:
        tuner = ConcurrencyTuner(self._capacity, self._timeout, now)
        tuner.value = max(value, POLITE_REQUESTS)
        return tuner

    def _set_limit(self) -> None:
        self._is_paced = bool(self.pacer and self.pacer.is_pacing)
        self.limit = min(self._most, self._tuner.value) if self._tuner else self._most
        self._admit()

    def _keeps_pace(self) -> bool:
        """If not, a timer looks again when a request may start."""
        assert self.pacer
        now = monotonic()
        if now >= self._next_start:
            gap = self.pacer.gap(now)
            self._next_start = max(self._next_start, now - _TIMER_STEP) + gap
            return True
        if not self._timer:
            delay = max(self._next_start - now, _TIMER_STEP / 2)
            self._timer = self._loop.call_later(
                delay, self._on_timer, context=contextvars.Context()
            )
        return False

    def _on_timer(self) -> None:
        self._timer = None
        self._admit()
