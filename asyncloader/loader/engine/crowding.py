"""How many threads are worth using on samples so small that they mostly wait for the GIL."""

import math

_SECONDS_A_THREAD = 20e-6  # a sample keeps one more thread busy for each such stretch that it takes
_QUICK = 100e-6  # at more seconds a sample, over all threads, they are not in each other's way
_PROBE_INTERVAL = 2.0


class Crowding:
    """Tunes `threads`. While samples are quick, one thread now and then times them alone."""

    def __init__(self, most: int) -> None:
        self.threads = self._most = most
        self._probe_at = 0.0

    def observe(self, now: float, seconds: float, running: int) -> None:
        """Take a thread's mean `seconds` for a sample, while `running` threads were at work."""
        if running == 1:
            self.threads = max(1, min(math.ceil(seconds / _SECONDS_A_THREAD), self._most))
            self._probe_at = now + _PROBE_INTERVAL
        elif seconds > _QUICK * running:
            self.threads = self._most
        elif now >= self._probe_at:
            self.threads = 1
