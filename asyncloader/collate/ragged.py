"""Batches of samples whose arrays differ in length."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from asyncloader.collate.default import stack
from asyncloader.collate.dtypes import common_arrays
from asyncloader.collate.fields import FieldWalk, require_alike
from asyncloader.collate.nesting import leaves
from asyncloader.collate.tensors import is_tensor
from asyncloader.runtime.memory import allocate
from asyncloader.runtime.torch import imported_torch


def pad_sequence(
    sequences: Sequence[Any],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: Literal["right", "left"] = "right",
) -> Any:
    """Pad arrays or tensors to one length and stack them, as torch's function of this name does.

    Args:
        sequences: Each has the shape `(length, ...)`.
        batch_first: Whether the result is `(batch, longest, ...)` instead of `(longest, batch,
            ...)`.
        padding_value: The value to pad with.
        padding_side: "right" pads after each sequence, and "left" before it.
    """
    if padding_side not in ("right", "left"):
        raise ValueError(f"padding_side must be 'right' or 'left', not {padding_side!r}")
    if not len(sequences):
        raise ValueError("cannot pad an empty list of sequences")
    arrays = _as_arrays(sequences, "sequences")
    require_alike("sequences", "trailing shape", [array.shape[1:] for array in arrays])
    padded = _pad(arrays, "sequences", padding_value, left=padding_side == "left")
    if batch_first:
        return padded
    swapped = padded.swapaxes(0, 1)
    return swapped.contiguous() if is_tensor(swapped) else np.ascontiguousarray(swapped)


def pad_collate(batch: Sequence[Any], *, padding_value: float = 0) -> Any:
    """Collate, turning each array or list of numbers into `(padded, lengths)`, batch first.

    Every axis is padded at its end with `padding_value`, up to the batch's largest. `lengths` are
    those of the first axis.
    """
    return _collate(batch, functools.partial(_pad, value=padding_value))


def concat_collate(batch: Sequence[Any]) -> Any:
    """Collate, turning each array or list of numbers into `(joined, lengths)`."""
    return _collate(batch, _concatenate)


def _collate(batch: Sequence[Any], join: Callable[[Sequence[Any], str], Any]) -> Any:
    def join_field(values: Sequence[Any], field: str) -> Any:
        if isinstance(values[0], list):
            if not all(map(_is_numeric, values)):
                return list(values)
        elif not getattr(values[0], "ndim", 0):
            return stack(values, field)
        arrays = _as_arrays(values, field)
        return join(arrays, field), np.array([len(array) for array in arrays], np.int64)

    return FieldWalk(join_field, into_lists=False)(batch)


def _is_numeric(value: Any) -> bool:
    first = next(leaves(value), 0)
    return first is None or isinstance(first, int | float) or hasattr(first, "dtype")


def _as_arrays(values: Sequence[Any], field: str) -> Sequence[Any]:
    if set(map(type, values)) == {np.ndarray}:
        return _alike(values, field)
    arrays = {
        slot: _list_to_array(value, f"{field} of sample {slot}")
        for slot, value in enumerate(values)
        if not isinstance(value, list | tuple) or value
    }
    # An empty list has neither a dtype nor trailing axes, so it takes those of the others.
    some = next((array for array in arrays.values() if getattr(array, "ndim", 0)), None)
    empty = np.empty(0, np.int64) if some is None else some[:0]
    return _alike([arrays.get(slot, empty) for slot in range(len(values))], field)


def _alike(values: Sequence[Any], field: str) -> Sequence[Any]:
    arrays = common_arrays(values, field)
    require_alike(field, "number of axes", [array.ndim for array in arrays])
    return arrays


def _list_to_array(value: Any, field: str) -> Any:
    if not isinstance(value, list | tuple):
        return value
    if isinstance(value[0], list | tuple):
        value = [_list_to_array(row, field) if row else np.empty(0) for row in value]
    return stack(value, field)


def _pad(arrays: Sequence[Any], field: str, value: float, left: bool = False) -> Any:
    first = arrays[0]
    shape = len(arrays), *map(max, zip(*(array.shape for array in arrays), strict=True))
    padded = first.new_empty(shape) if is_tensor(first) else allocate(shape, first.dtype)
    padded[...] = _filler(first, value, field)
    for row, array in zip(padded if not is_tensor(first) else _rows(padded), arrays, strict=True):
        if left:
            row[len(row) - len(array) :] = array
        elif array.ndim == 1:
            row[: len(array)] = array
        else:
            row[tuple(map(slice, array.shape))] = array
    return padded


def _rows(tensor: Any) -> Any:
    # Autograd refuses writes to the views that iterating over a tensor gives.
    return (tensor[slot] for slot in range(len(tensor)))


def _filler(like: Any, value: float, field: str) -> Any:
    if is_tensor(like):
        if like.is_floating_point() or like.is_complex():
            return value
        dtype = like.new_empty(0, device="cpu").numpy().dtype
    else:
        dtype = like.dtype
    if dtype.kind not in "biu":
        return value if dtype.kind in "fcO" or value else np.zeros((), dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= value <= high or value != int(value):
        raise ValueError(f"padding_value={value} does not fit {field}, whose dtype is {dtype}")
    return int(value)


def _concatenate(arrays: Sequence[Any], field: str) -> Any:
    advice = "resize them in the transform"
    require_alike(field, "trailing shape", [array.shape[1:] for array in arrays], advice)
    first = arrays[0]
    if is_tensor(first):
        return imported_torch().cat(list(arrays))
    shape = sum(map(len, arrays)), *first.shape[1:]
    return np.concatenate(arrays, out=allocate(shape, first.dtype))
