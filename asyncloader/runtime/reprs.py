"""The `repr` of loaders, datasets and transforms.

These end up in logs, and debuggers call them unasked. So they run none of the user's code, which
might read a file, and show nothing that it holds, which might be a token.
"""

import functools
import inspect
from collections.abc import Mapping
from enum import Enum
from typing import Any

_MOST_ENTRIES = 20
_PLAIN = type(None), bool, int, float, str, Enum
_LIBRARIES = "albumentations", "numpy", "torch", "torchvision"


def summary(owner: object, size: str, details: Mapping[str, Any]) -> str:
    """Such as `<Subset of 5 samples, dataset=<list>>`. Details that are None are left out."""
    shown = [f"{name}={brief(value)}" for name, value in details.items() if value is not None]
    head = f"{type(owner).__name__} of {size}" if size else type(owner).__name__
    return f"<{', '.join([head, *shown])}>"


def brief(value: Any) -> str:
    """A setting's `repr`, with the user's functions and objects by their names alone."""
    if isinstance(value, dict):
        return f"{{{_joined([f'{brief(k)}: {brief(v)}' for k, v in value.items()])}}}"
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        entries = _joined(list(map(brief, value)))
        return f"[{entries}]" if isinstance(value, list) else f"({entries})"
    if isinstance(value, functools.partial):
        return f"partial({brief(value.func)}, ...)"
    if inspect.isroutine(value) or inspect.isclass(value):
        return value.__name__
    if isinstance(value, _PLAIN) or is_ours(type(value).__repr__):
        return repr(value)
    if _package_of(type(value)) not in _LIBRARIES:
        return repr(TypeOnly(value))
    if isinstance(steps := getattr(value, "transforms", None), list):  # some may be the user's
        return f"{type(value).__name__}({brief(steps)})"
    return repr(value)


class TypeOnly:
    """Stands in a `repr` for a value of which only the type may be shown."""

    def __init__(self, value: Any) -> None:
        self._name = type(value).__name__

    def __repr__(self) -> str:
        return f"<{self._name}>"


def shown_dataset(dataset: Any) -> Any:
    """A dataset within another `repr`. That of a list would show all its samples."""
    return dataset if is_ours(type(dataset).__repr__) else TypeOnly(dataset)


def is_ours(method: Any) -> bool:
    """Whether this package defines it, rather than a user's class or subclass."""
    return _package_of(method) == "asyncloader"


def _package_of(value: Any) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def _joined(entries: list[str]) -> str:
    if len(entries) > _MOST_ENTRIES:
        entries = [*entries[:_MOST_ENTRIES], f"and {len(entries) - _MOST_ENTRIES:,} more"]
    return ", ".join(entries)
