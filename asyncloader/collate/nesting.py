"""The containers that a sample may be nested in: taking one apart, and making one like it."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from types import MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from asyncloader.runtime.deferred import Deferred

PLAIN_LEAVES = frozenset({np.ndarray, int, float, bool, str, bytes})
_CONTAINERS = (tuple, list, dict, range, Mapping)
SEQUENCES = (tuple, list, range)
_MOST_MEASURED = 16
_MOST_FIELDS = 128
_DEEPEST_ATTRIBUTE = 3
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


class Shared:
    """Something that travels with each sample of a batch, and so adds nothing to their sizes."""


def size_of(value: Any) -> int:
    """Roughly how many bytes a sample or batch holds. What cannot be measured counts as large."""
    try:
        return _size_of(value, _DEEPEST_ATTRIBUTE)
    except Exception:  # it holds itself, an attribute of it raises, or it hides its members
        return _UNMEASURED_BYTES


def _size_of(value: Any, depth: int) -> int:
    kind = type(value)
    if kind is np.ndarray:
        return value.nbytes  # type: ignore[no-any-return]
    if kind in PLAIN_LEAVES:
        return len(value) if kind is str or kind is bytes else 8
    if kind is tuple or kind is list:
        members = value
    elif isinstance(value, Shared):
        return 0
    elif (parts := parts_of(value)) is not None:
        # A mapping's members may be read from a file.
        members = members_of(parts if isinstance(parts, (dict, *SEQUENCES)) else vars(value))
    elif (size := _size_of_buffer(value)) is not None:
        return size
    elif depth:
        members, depth = _attributes(value), depth - 1
    else:
        return 64
    if len(members) > _MOST_MEASURED:
        return _size_of_many(members, depth, are_alike=isinstance(value, SEQUENCES))
    total = 0
    for member in members:
        total += _size_of(member, depth)
    return total


def _size_of_many(members: Sequence[Any], depth: int, are_alike: bool) -> int:
    if are_alike:
        spread = members[:: len(members) // 3]
        return len(members) * max(_size_of(member, depth) for member in spread)
    total = sum(_size_of(member, depth) for member in members[:_MOST_FIELDS])
    return total * max(1, len(members) // _MOST_FIELDS)


def _size_of_buffer(value: Any) -> int | None:
    if hasattr(value, "getbands"):  # a Pillow image
        return int(4 * value.width * value.height)
    if isinstance(value, bytearray | memoryview | str | bytes):
        return len(value)
    try:
        return int(math.prod(value.shape) * value.dtype.itemsize)
    except (AttributeError, TypeError, RuntimeError):
        return None


def _attributes(value: Any) -> list[Any]:
    """Those of an instance, such as a batch of the user's own class."""
    if callable(value) or isinstance(value, ModuleType):  # shared by all samples
        return []
    slots = [member for kind in type(value).__mro__ for member in vars(kind).values()]
    names = [slot.__name__ for slot in slots if type(slot) is MemberDescriptorType]
    attributes = [getattr(value, name, 0) for name in names if name[:2] != "__"]
    return [*getattr(value, "__dict__", {}).values(), *attributes]
