"""Finding the rate that a host admits, and keeping just under it.

Fewer requests at a time do not satisfy a limit on requests a second, if the answers are quick. So
where refusals and answers keep alternating, requests are spaced out at the rate of the answers.
That rate is cut a little at each refusal, and creeps up while there is none.
"""

import math

_SHORTEST_ROUND = 1.0
_FEWEST_ALTERNATIONS = 3  # an outage has one
_LONGEST_SILENCE = 1.5  # a longer one is an outage, which says nothing about a rate
_REFUSALS_PER_ANSWER = 1 / 3
_CUT = 0.92
_CREEP = 0.02  # times the square of the time since the last cut
_CREEP_FOR = 5.0  # after so long without a refusal, the limit has changed, so the rate doubles
_FUTILE = 1 / 3  # of the first rate: refusals that go on below it have another cause


class Pacer:
    """Takes one host's answers and refusals, from its first refusal on."""

    def __init__(self, now: float) -> None:
        self.is_pacing = False
        self._rate = self._first_rate = math.inf
        self._changed_at = self._answered_at = self._asked_to_wait_until = now
        self._has_been_cut = False
        self._start_round(now)

    def _start_round(self, now: float) -> None:
        self._round_started = now
        self._answers = self._refusals = self._alternations = 0
        self._follows_answer = False

    @property
    def time_scale(self) -> float:
        """Seconds in which the host's verdict on the present rate is sure to show."""
        return max(1.0, 3 / self._rate)

    @property
    def is_limited(self) -> bool:
        """Whether a refusal speaks of the load, rather than of the file that was asked for."""
        is_mostly_refused = self._refusals > self._answers * _REFUSALS_PER_ANSWER
        return self.is_pacing or (is_mostly_refused and self._alternations > 0)

    def gap(self, now: float) -> float:
        """The seconds to leave between two requests."""
        return 1 / self._rate_at(now)

    def answered(self, now: float) -> None:
        if now > max(self._answered_at, self._asked_to_wait_until) + _LONGEST_SILENCE:
            self._start_round(now)
        self._answers += 1
        self._answered_at, self._follows_answer = now, True

    def refused(self, now: float, sent_at: float, retry_after: float) -> None:
        self._asked_to_wait_until = now + retry_after
        follows_answer, self._follows_answer = self._follows_answer, False
        if self.is_pacing:
            if sent_at > self._changed_at:  # the others left before the last cut
                self._cut(now)
            return
        self._refusals += 1
        self._alternations += follows_answer
        seconds = now - self._round_started
        is_whole = seconds >= _SHORTEST_ROUND and self._alternations >= _FEWEST_ALTERNATIONS
        if follows_answer and is_whole:
            if self.is_limited:
                self._rate = self._first_rate = self._answers / seconds
                self.is_pacing, self._has_been_cut, self._changed_at = True, False, now
            self._start_round(now)

    def _rate_at(self, now: float) -> float:
        age = min((now - self._changed_at) / self.time_scale, 30)
        # Requests that came in clumps got fewer answers than the host allows, so it first doubles.
        if not self._has_been_cut:
            return self._rate * math.exp2(age)
        return self._rate * (1 + _CREEP * age * age) * math.exp2(max(age - _CREEP_FOR, 0))

    def _cut(self, now: float) -> None:
        self._rate, self._changed_at, self._has_been_cut = self._rate_at(now) * _CUT, now, True
        if self._rate < self._first_rate * _FUTILE:
            self.is_pacing, self._rate = False, math.inf
            self._start_round(now)
