"""Durations: recording them cheaply, and showing them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Percentiles:
    """Seconds that something took, over its latest observations. All zero if there were none.

    Attributes:
        mean: The average.
        p50, p90, p99: The time within which 50%, 90% and 99% of them ended.
    """

    mean: float = 0.0
    p50: float = 0.0
    p90: float = 0.0
    p99: float = 0.0

    def __str__(self) -> str:
        if not self.mean:
            return "-"
        return "  ".join(f"p{n} {duration(getattr(self, f'p{n}'))}" for n in (50, 90, 99))


class Timings:
    """Keeps the latest durations. `add(seconds)` is safe from any thread."""

    def __init__(self) -> None:
        self._latest: deque[float] = deque(maxlen=2048)
        self.add = self._latest.append
        self.extend = self._latest.extend

    def percentiles(self) -> Percentiles:
        if not (values := list(self._latest.copy())):
            return Percentiles()
        return Percentiles(sum(values) / len(values), *np.percentile(values, [50, 90, 99]).tolist())


def duration(seconds: float) -> str:
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} us"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"


def table(rows: Sequence[tuple[str, object]]) -> str:
    """Names and values in two aligned columns."""
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows)
