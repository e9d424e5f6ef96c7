"""Bringing one field's values to one dtype without changing any of them."""

import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from asyncloader.collate.fields import refuse, require_alike
from asyncloader.collate.tensors import as_tensor, is_tensor
from asyncloader.runtime.deferred import Deferred
from asyncloader.runtime.torch import imported_torch

dtype_of = attrgetter("dtype")


def common_arrays(values: Sequence[Any], field: str) -> Sequence[Any]:
    """The values as arrays of one dtype; as tensors if any of them is one."""
    kinds = set(map(type, values))
    if kinds == {np.ndarray} or all(map(is_tensor, values)):
        arrays = values
    else:
        arrays = [_as_array(value, field, slot) for slot, value in enumerate(values)]
        if any(map(is_tensor, arrays)):
            arrays = list(map(as_tensor, arrays))
            require_alike(field, "type", ("tensor" if is_tensor(a) else a.dtype for a in arrays))
    dtypes = set(map(dtype_of, arrays))
    if len(dtypes) == 1:
        return arrays
    if is_tensor(arrays[0]):
        common = functools.reduce(imported_torch().promote_types, dtypes)
    else:
        require_alike(field, "values of kind", (_family(array.dtype) for array in arrays))
        common = np.result_type(*dtypes)
    return [_cast(array, common, field, slot) for slot, array in enumerate(arrays)]


def _as_array(value: Any, field: str, slot: int) -> Any:
    if is_tensor(value):
        return value
    if isinstance(value, Deferred):
        return value.compute()
    if value is None:
        raise refuse(field, f"it is None in sample {slot} of the batch", slot)
    is_array = isinstance(value, np.ndarray | np.generic) or hasattr(value, "__array__")
    if isinstance(value, np.ma.MaskedArray) or not (
        is_array or isinstance(value, int | float | complex)
    ):
        advice = "end the transform with ToTensor()" if hasattr(value, "getbands") else None
        raise refuse(
            field,
            f"sample {slot} of the batch has type {type(value).__name__}, not a number or a plain "
            f"array; {advice or 'convert it, or pass a collate_fn'}",
            slot,
        )
    array = np.asarray(value)
    if isinstance(value, int) and array.dtype.hasobject:
        raise refuse(field, f"{value} in sample {slot} of the batch needs more than 64 bits", slot)
    return array


def _family(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "biufc":
        return "number"
    return {"U": "text", "S": "bytes"}.get(dtype.kind) or str(dtype)


def _cast(array: Any, dtype: Any, field: str, slot: int) -> Any:
    if array.dtype == dtype:
        return array
    if is_tensor(array):
        cast = array.to(dtype)
        exact = array.is_floating_point() or array.is_complex()
        exact = exact or cast.real.to(array.dtype).equal(array)
    else:
        cast = array.astype(dtype)
        # Promotion loses nothing except where it turns 64-bit integers into floats.
        exact = array.dtype.kind not in "iu" or array.ravel().tolist() == cast.ravel().tolist()
    if not exact:
        raise refuse(
            field,
            f"the other samples make it {dtype}, which cannot hold the {array.dtype} value in "
            f"sample {slot} of the batch exactly; give all samples one dtype",
            slot,
        )
    return cast
