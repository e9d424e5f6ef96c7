"""Checks of the transforms' arguments."""

import math
import numbers
import operator
from collections.abc import Sequence

import numpy as np

Size = int | Sequence[int]


def whole_numbers(
    name: str, value: Size, counts: Sequence[int], least: int | None
) -> tuple[int, ...]:
    """An argument that is one integer or several, as a tuple."""
    try:
        values = tuple(map(operator.index, [value] if isinstance(value, numbers.Real) else value))  # type: ignore[arg-type]
    except TypeError:
        values = ()
    if len(values) not in counts or (least is not None and min(values) < least):
        several = " or ".join(map(str, counts))
        bound = "" if least is None else f" of at least {least}"
        raise ValueError(f"{name} must be {several} integers{bound}, not {value!r}")
    return values


def height_and_width(size: Size) -> tuple[int, int]:
    sides = whole_numbers("size", size, (1, 2), least=1)
    return sides[0], sides[-1]


def value_range(name: str, value: Sequence[float], low: float, high: float) -> tuple[float, float]:
    if np.shape(value) != (2,) or not low <= value[0] <= value[1] <= high:
        raise ValueError(f"{name} must be (min, max) between {low} and {high}, not {value!r}")
    return float(value[0]), float(value[1])


def probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"p must be a probability between 0 and 1, not {p!r}")
    return p


def whole_number(name: str, value: int, low: int, high: float = math.inf) -> int:
    if not isinstance(value, numbers.Integral) or not low <= value <= high:
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be an integer {bounds}, not {value!r}")
    return int(value)
