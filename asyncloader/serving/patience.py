"""Deadlines that callers keep to themselves, learnt from their cancellations."""

import math
from collections import deque
from contextvars import Context
from statistics import median_low

from asyncloader.serving.requests import Request

_CLEARLY_LONGER = 1.1


class Patience:
    """How long callers wait, and the requests that are held back as they would not be in time.

    Such a request is never refused, since its own caller may be willing to wait. It goes on when
    there is room, or when it has outlasted the callers who gave up.
    """

    def __init__(self) -> None:
        self.usual = math.inf
        self.held: dict[Request, Context] = {}
        """Oldest first, each with its caller's context for the transform."""
        self._longest = 0.0
        self._waits: deque[float] = deque(maxlen=32)

    def gave_up_after(self, seconds: float) -> None:
        self._waits.append(seconds)
        self._summarise()

    def will_give_up(self, request: Request, now: float, end: float) -> bool:
        return end - request.arrived > self.usual and now < self._patient_from(request)

    def next_release(self) -> float:
        """When the oldest held request will have shown that its caller is patient."""
        return self._patient_from(next(iter(self.held)))

    def release_oldest(self) -> tuple[Request, Context]:
        """Each patient caller outweighs one who gave up, so that old cancellations fade."""
        if self._waits:
            self._waits.popleft()
            self._summarise()
        request = next(iter(self.held))
        return request, self.held.pop(request)

    def _patient_from(self, request: Request) -> float:
        return request.arrived + self._longest * _CLEARLY_LONGER

    def _summarise(self) -> None:
        self.usual = median_low(self._waits or [math.inf])
        self._longest = max(self._waits, default=0.0)
