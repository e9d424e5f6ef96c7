"""How many threads are worth using on samples so small that they mostly wait for the GIL."""

_QUICK = 100e-6  # at more seconds a sample, over all threads, they are not in each other's way
_SPELL = 5  # turns of each thread that make one measurement
_LONGEST_REST = 32  # spells between two trials, once trials keep failing
_WORTH_MORE = 1.05  # how much quicker twice the threads must be


class ThreadTuner:
    """Tunes `threads`: while samples are quick, tries half or twice as many and keeps the better.

    It measures, since the sample size at which threads start to help differs from CPU to CPU.
    """

    def __init__(self, most: int) -> None:
        self.threads = self._chosen = self._most = most
        self._rates: list[float] = []
        self._chosen_rate = 0.0
        self._rest = 1
        self._try_fewer = True

    def observe(self, seconds: float, running: int) -> None:
        """Take one turn's mean `seconds` for a sample, while `running` threads were at work."""
        if seconds > _QUICK * running:
            if self.threads < self._most:
                self._choose(self._most)
        elif running == self.threads and self._most > 1:
            self._rates.append(running / seconds)
            on_trial = self.threads != self._chosen
            if len(self._rates) >= running * _SPELL * (1 if on_trial else self._rest):
                rate = sum(self._rates) / len(self._rates)
                if on_trial:
                    self._end_trial(rate)
                else:
                    self._start_trial(rate)

    def _start_trial(self, chosen_rate: float) -> None:
        self._chosen_rate, self._rates = chosen_rate, []
        self._try_fewer = self._chosen == self._most or (self._try_fewer and self._chosen > 1)
        self.threads = self._chosen // 2 if self._try_fewer else min(self._chosen * 2, self._most)

    def _end_trial(self, rate: float) -> None:
        to_beat = self._chosen_rate * (1 / _WORTH_MORE if self._try_fewer else _WORTH_MORE)
        self._choose(self.threads if rate > to_beat else self._chosen)

    def _choose(self, threads: int) -> None:
        if threads == self._chosen:
            self._rest, self._try_fewer = min(self._rest * 2, _LONGEST_REST), not self._try_fewer
        else:
            self._rest = 1
        self.threads = self._chosen = threads
        self._rates = []
