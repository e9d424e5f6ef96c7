"""The default way from samples to a batch: stack each field."""

import contextlib
import os
from collections.abc import Sequence
from operator import attrgetter, countOf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.collate.dtypes import common_arrays, dtype_of
from asyncloader.collate.fields import FieldWalk, require_alike
from asyncloader.collate.nesting import members_of, parts_of
from asyncloader.collate.tensors import is_tensor
from asyncloader.runtime.deferred import Deferred
from asyncloader.runtime.memory import allocate
from asyncloader.runtime.torch import imported_torch

TEXT = (str, bytes, os.PathLike)

_JOINED_BYTES = 1 << 16
_shape_of = attrgetter("shape")
_NUMBERS: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64}
_SHAPE_ADVICE = "resize them in the transform, or pass collate_fn=pad_collate"


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack each field of the samples along a new first axis.

    Arrays and numbers become numpy arrays, or tensors if the samples hold any tensor or the loader
    has `output="torch"`. Strings become a list. Tuples, lists, mappings and dataclasses keep their
    kind. No value is ever changed: what cannot be stacked exactly raises an error that names the
    field and the samples.
    """
    return FieldWalk(stack, into_lists=True)(batch)


def default_convert(data: Any) -> Any:
    """Return `data` as it is. This is what `batch_size=None` applies to each sample."""
    return data


def stacking_key(sample: Any) -> tuple[Any, ...]:
    """A value that is equal for samples that stack without any of them changing dtype."""
    if type(sample) is int:
        return int, -(1 << 63) <= sample < 1 << 63
    parts = parts_of(sample)
    if parts is None:
        return type(sample), *(getattr(sample, name, None) for name in ("shape", "dtype", "device"))
    members = map(stacking_key, members_of(parts))
    if isinstance(parts, Sequence):
        return type(sample), *members
    return type(sample), frozenset(zip(parts, members, strict=True))


def stack(values: Sequence[Any], field: str) -> Any:
    """Stack one leaf field."""
    first, count = values[0], len(values)
    kind = type(first)
    if count == 1 or countOf(map(type, values), kind) == count:
        if dtype := _NUMBERS.get(kind):
            try:
                return np.fromiter(values, dtype, count)
            except OverflowError:
                pass
        elif kind is np.ndarray or isinstance(first, Deferred):
            if count == 1 or countOf(map(dtype_of, values), first.dtype) == count:
                shape = _stacked_shape(values, field)
                return _stack_arrays(values, shape) if kind is np.ndarray else first.stack(values)
        elif isinstance(first, np.number | np.bool_) and first.dtype.kind != "m":
            return np.array(values, first.dtype)
    if isinstance(first, TEXT):
        kinds = ("text" if isinstance(v, TEXT) else type(v).__name__ for v in values)
        require_alike(field, "type", kinds)
        return list(values)
    arrays = common_arrays(values, field)
    shape = _stacked_shape(arrays, field)
    return _stack_tensors(arrays, shape) if is_tensor(arrays[0]) else _stack_arrays(arrays, shape)


def _stacked_shape(arrays: Sequence[Any], field: str) -> tuple[int, ...]:
    shape, count = arrays[0].shape, len(arrays)
    if count > 1 and countOf(map(_shape_of, arrays), shape) < count:
        require_alike(field, "shape", (tuple(array.shape) for array in arrays), _SHAPE_ADVICE)
    return count, *shape


def _stack_arrays(arrays: Sequence[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    first = arrays[0]
    if first.size <= 500:  # these are copied without giving up the GIL
        if len(arrays) > 4 and first.size and first.dtype.kind in "biuf":
            with contextlib.suppress(TypeError):  # one of them is not contiguous
                return np.frombuffer(bytearray().join(arrays), first.dtype).reshape(shape)
        return np.stack(arrays) if first.dtype.hasobject else np.array(arrays, first.dtype)
    out = allocate(shape, first.dtype)
    step = first.nbytes
    if step > _JOINED_BYTES or first.dtype.kind not in "biuf":
        return np.stack(arrays, out=out)
    # Winning the GIL back after each short copy would cost more than the copy.
    flat = out.data.cast("B")
    at_once = _JOINED_BYTES // step
    for start in range(0, len(arrays), at_once):
        flat[start * step : (start + at_once) * step] = _joined(arrays[start : start + at_once])
    return out


def _joined(arrays: Sequence[Any]) -> bytes:
    try:
        return b"".join(arrays)
    except TypeError:  # one of them is not contiguous
        return b"".join([array.tobytes() for array in arrays])


def _stack_tensors(tensors: Sequence[Any], shape: tuple[int, ...]) -> Any:
    torch, first = imported_torch(), tensors[0]
    size = len(tensors) * first.numel() * first.element_size()
    plain = first.is_cpu and first.layout == torch.strided and not first.is_quantized
    if size < 1 << 20 or not plain or any(tensor.requires_grad for tensor in tensors):
        return torch.stack(list(tensors))
    out = torch.from_numpy(allocate((size,), np.uint8)).view(first.dtype).view(shape)
    torch.stack(list(tensors), out=out)
    return out
