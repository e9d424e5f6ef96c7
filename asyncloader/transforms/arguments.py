"""Checks of the transforms' arguments."""

import numbers
import operator
from collections.abc import Sequence

import numpy as np

Size = int | Sequence[int]


def whole_numbers(name: str, value: Size, counts: Sequence[int], least: int) -> tuple[int, ...]:
    """An argument that is one integer or several, as a tuple."""
    try:
        values = tuple(map(operator.index, [value] if isinstance(value, numbers.Real) else value))  # type: ignore[arg-type]
    except TypeError:
        values = ()
    if len(values) not in counts or min(values) < least:
        several = " or ".join(map(str, counts))
        raise ValueError(f"{name} must be {several} integers of at least {least}, not {value!r}")
    return values


def height_and_width(size: Size) -> tuple[int, int]:
    sides = whole_numbers("size", size, (1, 2), least=1)
    return sides[0], sides[-1]


def value_range(name: str, value: Sequence[float], low: float, high: float) -> tuple[float, float]:
    if np.shape(value) != (2,) or not low <= value[0] <= value[1] <= high:
        raise ValueError(f"{name} must be (min, max) between {low} and {high}, not {value!r}")
    return float(value[0]), float(value[1])
