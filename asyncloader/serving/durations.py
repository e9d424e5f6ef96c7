"""Predicting how long a batch and a transform take, from their latest runs."""

import math
from collections import deque
from itertools import islice
from statistics import median_low

_CLEARLY_LARGER = 1.5
_EFFICIENT = 9  # times the fixed part, which is then a tenth of a call


class BatchTime:
    """Seconds as `scale * (fixed + (1 - fixed) * cost)`, where `cost` is the padded cost.

    The share `fixed` belongs to the model, and is learnt from neighbouring runs of different sizes.
    `scale` follows the machine. Both are quantiles, so that a warm-up or a stall misleads neither.
    """

    def __init__(self) -> None:
        self.latest = 0.0
        self.margin = 1.0
        """How many times longer the latest forecast is than a usual run."""
        self._runs: deque[tuple[float, float]] = deque(maxlen=5)
        self._fixed_shares: deque[float] = deque(maxlen=12)
        self._is_fitted = True
        self._fixed = 1.0
        self._scale = self._latest_scale = 0.0

    def add(self, cost: float, seconds: float) -> None:
        run = cost, seconds
        for other in islice(reversed(self._runs), 2):
            if cost > other[0] * _CLEARLY_LARGER or other[0] > cost * _CLEARLY_LARGER:
                self._fixed_shares.append(_fixed_share(*sorted([run, other])))
                break
        self._runs.append(run)
        self.latest = seconds
        self._is_fitted = False

    def forget_speed(self) -> None:
        self._runs.clear()
        self._is_fitted = False

    def seconds(self, cost: float) -> float:
        """Zero until there have been two runs."""
        if not self._is_fitted:
            self._fit()
        return self._scale * self._relative(cost)

    def knows_growth(self) -> bool:
        return bool(self._fixed_shares)

    def largest_cost(self, limit: float, share: float, smallest: float) -> float:
        """The cost that takes `share` of the time which the fixed part leaves of `limit`."""
        if not self.seconds(1):
            return math.inf
        if not self.knows_growth():
            # All runs were of one size, so the next must clearly differ. It is safest to take the
            # time for proportional.
            cost = self._runs[-1][0]
            largest = share * limit / self._scale * cost
            if largest < cost and cost / 2 >= smallest:
                return min(largest, cost / 2)
            return max(largest, 2 * cost)
        # One slow run is heeded at once, since a batch that is too large is lost as a whole.
        scale = max(self._scale, self._latest_scale)
        spare = limit / scale - self._fixed
        return share * spare / (1 - self._fixed) if spare > 0 and self._fixed < 1 else math.inf

    def efficient_cost(self, limit: float, seconds_to_arrive: float) -> float:
        """The cost that can arrive and then run within `limit`, as far as more of it saves time.

        `seconds_to_arrive` is for one unit of cost.
        """
        if not self.seconds(1) or self._fixed == 1:
            return 0
        scale = max(self._scale, self._latest_scale)
        fixed, each = scale * self._fixed, scale * (1 - self._fixed)
        return min((limit - fixed) / (each + seconds_to_arrive), _EFFICIENT * fixed / each)

    def _relative(self, cost: float) -> float:
        return self._fixed + (1 - self._fixed) * cost

    def _fit(self) -> None:
        self._is_fitted = True
        if shares := sorted(self._fixed_shares, reverse=True):
            self._fixed = shares[len(shares) // 3]  # noise alone must not look like growth
        scales = [seconds / (self._relative(cost) or 1) for cost, seconds in self._runs]
        self._scale = self._latest_scale = 0.0
        if len(scales) > 1:
            # The second slowest leaves a margin that grows with the noise.
            self._scale, self._latest_scale = sorted(scales)[-2], scales[-1]
            self.margin = self._scale / median_low(scales) if min(scales) else 1.0


def _fixed_share(small: tuple[float, float], large: tuple[float, float]) -> float:
    per_cost = (large[1] - small[1]) / (large[0] - small[0])
    fixed = max(small[1] - per_cost * small[0], 0)
    return fixed / (fixed + per_cost) if per_cost > 0 else 1.0


class TransformTime:
    """Transforms are taken to overlap freely, until a slow one suggests that they queue."""

    def __init__(self) -> None:
        self.latest = 0.0
        self.has_queue = False
        self._durations: deque[float] = deque(maxlen=32)
        self._gaps: deque[float] = deque(maxlen=32)
        self._latest_end = -math.inf

    def add(self, start: float, end: float) -> None:
        self.latest = end - start
        self._durations.append(self.latest)
        self._gaps.append(end - max(start, self._latest_end))
        self._latest_end = end

    def forget_speed(self) -> None:
        self._durations.clear()
        self._gaps.clear()

    def shortest(self) -> float:
        return min(self._durations, default=0.0)

    def seconds(self, ahead: int) -> float:
        if self.has_queue and self._gaps:
            return (ahead + 1) * sum(self._gaps) / len(self._gaps)
        return self.shortest()
