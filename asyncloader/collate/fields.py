"""Walking a batch's samples field by field, and saying where they disagree."""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import countOf
from typing import Any

from asyncloader.collate.nesting import PLAIN_LEAVES, SEQUENCES, map_leaves, parts_of, rebuild
from asyncloader.collate.tensors import as_tensor, is_tensor, wants_tensors
from asyncloader.runtime.deferred import Deferred


class CollateError(ValueError, TypeError):
    """Samples that cannot go into one batch. `slots` are their places in the batch."""

    slots: tuple[int, ...] = ()


def refuse(field: str, problem: str, *slots: int) -> CollateError:
    error = CollateError(f"cannot collate {field}: {problem}")
    error.slots = slots
    return error


def require_alike(field: str, what: str, values: Iterable[Any], advice: str = "") -> None:
    """Raise unless all values equal the first."""
    first, *others = values
    if others.count(first) == len(others):
        return
    for slot, other in enumerate(others, 1):
        if other != first:
            problem = f"sample 0 of the batch has {what} {first} but sample {slot} has {other}"
            raise refuse(field, f"{problem}; {advice}" if advice else problem, 0, slot)


class FieldWalk:
    """Joins each leaf field of the samples with `join(values, field)`, keeping their nesting."""

    def __init__(self, join: Callable[[Sequence[Any], str], Any], *, into_lists: bool) -> None:
        self._join = join
        self._into_lists = into_lists
        self._gives_tensors = wants_tensors.get()
        if self._gives_tensors:
            importlib.import_module("torch")  # a worker may not have it yet

    def __call__(self, samples: Sequence[Any]) -> Any:
        if not len(samples):
            raise ValueError("cannot collate an empty batch")
        batch = self._walk(samples, "sample")
        # Torch code expects the labels beside its tensors to be tensors too.
        return map_leaves(as_tensor, batch) if self._gives_tensors else batch

    def _walk(self, values: Sequence[Any], field: str) -> Any:
        first = values[0]
        if type(first) in PLAIN_LEAVES:
            return self._join(values, field)
        if type(first) is tuple and _are_alike_tuples(values):  # the usual sample, in fewer steps
            joined: list[Any] = []
            for column in zip(*values):  # noqa: B905  (the keyword takes longer than the rest)
                join = self._join if type(column[0]) in PLAIN_LEAVES else self._walk
                joined.append(join(column, f"{field}[{len(joined)}]"))
            return tuple(joined)
        parts = parts_of(first)
        if parts is None or (isinstance(first, list) and not self._enters(values, field)):
            is_deferred = isinstance(first, Deferred)
            self._gives_tensors |= first.is_tensor if is_deferred else is_tensor(first)
            return self._join(values, field)
        if len(set(map(type, values))) > 1:
            require_alike(field, "type", map(_kind_of, values))
        if isinstance(parts, SEQUENCES):
            if len(set(map(len, values))) > 1:
                advice = "for lists of different lengths, pass collate_fn=pad_collate"
                require_alike(field, "length", map(len, values), advice)
            columns: Iterable[tuple[Any, Any]] = enumerate(zip(*values, strict=True))
        else:
            rows: Sequence[Any] = values if parts is first else list(map(parts_of, values))
            columns = _columns_by_key(rows, field)
        return rebuild(first, [self._walk(column, f"{field}[{key!r}]") for key, column in columns])

    def _enters(self, lists: Sequence[Any], field: str) -> bool:
        """Whether these lists are records of fields, rather than one field of any length."""
        if self._into_lists:
            return True
        return field == "sample" and any(_is_field(member) for member in lists[0])


def _are_alike_tuples(values: Sequence[Any]) -> bool:
    count = len(values)
    return count == 1 or (
        countOf(map(type, values), tuple) == count == countOf(map(len, values), len(values[0]))
    )


def _is_field(member: Any) -> bool:
    return not isinstance(member, int | float) and getattr(member, "ndim", None) != 0


def _columns_by_key(rows: Sequence[Any], field: str) -> list[tuple[Any, list[Any]]]:
    keys = rows[0].keys()
    if not all(row.keys() == keys for row in rows):
        require_alike(field, "keys", (set(row) for row in rows))
    return [(key, [row[key] for row in rows]) for key in keys]


def _kind_of(value: Any) -> str:
    if hasattr(value, "_fields"):
        return f"{type(value).__name__}{value._fields}"
    if isinstance(value, SEQUENCES):
        return "sequence"
    if isinstance(value, int | float):
        return "number"
    return "mapping" if isinstance(value, Mapping) else type(value).__name__
