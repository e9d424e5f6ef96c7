"""Whether a host is answering, and what its reads do while it is not."""

import asyncio
import contextvars
import math
from collections import deque
from time import monotonic

from asyncloader.storage.http.curl import Transfer

_FAILURES_OF_AN_OUTAGE = 16
_SHORTEST_OUTAGE = 0.25
_SHORTEST_GAP, _LONGEST_GAP = 0.05, 2.0
_URLS_TO_JUDGE_BY = 3
_FRESH_FOR = 60.0


class Health:
    """One host's spell of failures, if it is in one. Any answer ends it, a 404 too.

    In an outage, reads wait in line, and one goes ahead now and then to see if it is over.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.answered_at = -math.inf
        self.failed_at = -math.inf
        self.good_url = ""
        """The last one that was answered. If it fails too, the fault is the host's."""
        self.slowest = 0.0
        self.last_failure: Transfer | None = None
        """None unless it is failing."""
        self.probe: asyncio.Event | None = None
        """Is set when the probe that is under way has been judged."""
        self.probed_at = -math.inf
        self.probe_failed_at = -math.inf
        self._loop = loop
        self._since = -math.inf
        self._asked_to_wait_until = -math.inf
        self._failures = 0
        self._failed_urls: set[str] = set()
        self._line: deque[asyncio.Future[bool]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def waiting(self) -> int:
        return len(self._line)

    def answered(self, now: float, url: str, seconds: float) -> None:
        self.answered_at, self.good_url = now, url
        if seconds > self.slowest:
            self.slowest = seconds
        if self.last_failure:
            self._end_spell()

    def failed(self, now: float, sent_at: float, url: str, reply: Transfer) -> None:
        self.forget_if_stale(sent_at)
        if not self.last_failure:
            self._since = max(sent_at, self.answered_at)
        self.last_failure, self.failed_at = reply, now
        self._asked_to_wait_until = now + reply.retry_after
        self._failures += 1
        if len(self._failed_urls) < _URLS_TO_JUDGE_BY:
            self._failed_urls.add(url)

    def forget_if_stale(self, now: float) -> None:
        """A host that nobody has tried for a while gets a new chance."""
        if self.last_failure and now > self._asked_to_wait_until + _FRESH_FOR:
            self._end_spell()

    def age(self, now: float) -> float:
        return now - self._since

    def failing_for(self, now: float) -> float:
        """The spell's seconds so far, and those that the host has announced."""
        return self.age(max(now, self._asked_to_wait_until)) if self.last_failure else 0.0

    @property
    def is_at_fault(self) -> bool:
        """Whether the failures are known to be the host's, and not those of a few files."""
        if self.good_url:
            return self.last_failure is not None and self.probe_failed_at > self._since
        return len(self._failed_urls) >= _URLS_TO_JUDGE_BY

    def was_at_fault_since(self, then: float) -> bool:
        """Whether a host that used to answer has been proved to fail since then."""
        return bool(self.good_url) and (self.is_at_fault or self.probe_failed_at > then)

    @property
    def is_in_outage(self) -> bool:
        is_long = self.failed_at - self._since >= _SHORTEST_OUTAGE
        return self._failures >= _FAILURES_OF_AN_OUTAGE and is_long

    def is_probe_due(self, now: float) -> bool:
        gap = min(max(self.age(now) / 4, 1.0), _FRESH_FOR / 4)
        return not self.probe and now >= max(self.probed_at + gap, self._asked_to_wait_until)

    async def wait_in_line(self) -> bool:
        """True if this read is to try the host. False if something has changed for all of them."""
        turn: asyncio.Future[bool] = self._loop.create_future()
        self._line.append(turn)
        self._schedule()
        return await turn

    def send_away(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._line:
            if not (turn := self._line.popleft()).done():
                turn.set_result(False)

    def _end_spell(self) -> None:
        self.last_failure, self._failures = None, 0
        self._failed_urls.clear()
        self.send_away()

    def _schedule(self) -> None:
        if self._line and not self._timer:
            now = monotonic()
            gap = min(max(self.age(now) / 32, _SHORTEST_GAP), _LONGEST_GAP)
            delay = max(gap, self._asked_to_wait_until - now)
            self._timer = self._loop.call_later(delay, self._next, context=contextvars.Context())

    def _next(self) -> None:
        self._timer = None
        while self._line:
            if not (turn := self._line.popleft()).done():
                turn.set_result(True)
                break
        self._schedule()
