"""The containers that a sample may be nested in: taking one apart, and making one like it."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from asyncloader.runtime.deferred import Deferred

PLAIN_LEAVES = frozenset({np.ndarray, int, float, bool, str, bytes})
_CONTAINERS = (tuple, list, dict, range, Mapping)
SEQUENCES = (tuple, list, range)
_MOST_MEASURED = 16
_UNMEASURED_BYTES = 256 << 20


def parts_of(value: Any) -> Mapping[Any, Any] | Sequence[Any] | None:
    """A container's members by key or by position; None for anything else."""
    if type(value) in PLAIN_LEAVES:
        return None
    if isinstance(value, _CONTAINERS):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Deferred):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def rebuild(like: Any, members: list[Any]) -> Any:
    """A container of `like`'s kind that holds `members`, given in the order of its parts."""
    if isinstance(like, tuple):
        return type(like)(*members) if hasattr(like, "_fields") else tuple(members)
    if isinstance(like, list | range):
        return members
    named = dict(zip(parts_of(like) or (), members, strict=True))
    if isinstance(like, Mapping):
        if type(like) is dict or not isinstance(like, dict | MutableMapping):
            return named
        # Other mappings may share their storage with a shallow copy of themselves.
        clone = copy.copy(like) if isinstance(like, dict) or hasattr(like, "__copy__") else {}
        for key, member in named.items():
            clone[key] = member
        return clone
    instance = copy.copy(like)
    for name, member in named.items():
        object.__setattr__(instance, name, member)
    return instance


def members_of(parts: Mapping[Any, Any] | Sequence[Any]) -> Sequence[Any]:
    return parts if isinstance(parts, SEQUENCES) else list(parts.values())  # type: ignore[union-attr]


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    parts = parts_of(value)
    if parts is None:
        return function(value)
    return rebuild(value, [map_leaves(function, member) for member in members_of(parts)])


def leaves(value: Any) -> Iterator[Any]:
    parts = parts_of(value)
    if parts is None:
        yield value
    else:
        for member in members_of(parts):
            yield from leaves(member)


def size_of(value: Any) -> int:
    """Roughly how many bytes a sample or batch holds. What cannot be measured counts as large."""
    try:
        return _size_of(value)
    except Exception:  # it holds itself, an attribute of it raises, or it hides its members
        return _UNMEASURED_BYTES


def _size_of(value: Any) -> int:
    if type(value) is np.ndarray:
        return value.nbytes
    if type(value) in PLAIN_LEAVES:
        return len(value) if type(value) in (str, bytes) else 8
    if type(value) is tuple and len(value) <= _MOST_MEASURED:
        return sum(map(_size_of, value))
    if (parts := parts_of(value)) is not None:
        if not isinstance(parts, dict | tuple | list | range):
            parts = vars(value)  # a mapping's members may be read from a file
        members = members_of(parts)
        if len(members) > _MOST_MEASURED:
            return len(members) * _size_of(members[0])
        return sum(map(_size_of, members))
    if hasattr(value, "getbands"):  # a Pillow image
        return int(4 * value.width * value.height)
    try:
        return int(math.prod(value.shape) * value.dtype.itemsize)
    except (AttributeError, TypeError, RuntimeError):
        return 64
