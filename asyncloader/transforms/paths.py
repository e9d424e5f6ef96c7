"""Finding and replacing the values in a sample, however it is nested."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from asyncloader.collate.nesting import parts_of, rebuild

Path = tuple[Any, ...]
"""The keys that lead from a sample to one of its values."""

_SCALARS = frozenset({int, float, bool, str, bytes, type(None)})


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """`value` and all that it holds, apart from numbers and text."""
    yield path, value
    for key, member in entries(value):
        if type(member) not in _SCALARS:
            yield from walk(member, (*path, key))


def entries(value: Any) -> Iterable[tuple[Any, Any]]:
    """A container's keys, or positions, with its members. Other values have none."""
    parts = parts_of(value)
    if parts is None:
        return ()
    return parts.items() if isinstance(parts, Mapping) else enumerate(parts)


def value_at(value: Any, path: Path) -> Any:
    for key in path:
        value = parts_of(value)[key]  # type: ignore[index]
    return value


def replaced(value: Any, changes: Mapping[Path, Any]) -> Any:
    """`value` with new values at some paths. Only the containers on those paths are copied."""
    if () in changes:
        return changes[()]
    if not changes:
        return value
    below: dict[Any, dict[Path, Any]] = {}
    for path, new in changes.items():
        below.setdefault(path[0], {})[path[1:]] = new
    members = [replaced(old, below[key]) if key in below else old for key, old in entries(value)]
    return rebuild(value, members)


def describe(path: Path) -> str:
    return "sample" + "".join(f"[{key!r}]" for key in path)
