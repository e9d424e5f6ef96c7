"""Arrays in memory as a dataset."""

import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncloader.collate import default_collate
from asyncloader.collate.tensors import as_tensor, is_tensor
from asyncloader.datasets.base import ReadyDataset
from asyncloader.datasets.recipe import Recipe, Steps, WholeBatch
from asyncloader.runtime.indices import checksum
from asyncloader.runtime.memory import allocate
from asyncloader.runtime.steps import MOST_INLINE_BYTES, Step, Where


class TensorDataset(ReadyDataset[tuple[Any, ...]]):
    """Sample `i` is row `i` of each numpy array or torch tensor, as a tuple."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(t if is_tensor(t) else np.asanyarray(t) for t in tensors)
        if len({tensor.shape[:1] for tensor in self.tensors}) != 1 or not self.tensors[0].ndim:
            shapes = [tuple(tensor.shape) for tensor in self.tensors]
            raise ValueError(f"TensorDataset needs arrays of one length, not the shapes {shapes}")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def _details(self) -> dict[str, Any]:
        return {"shapes": [list(tensor.shape) for tensor in self.tensors]}

    def _recipe(self, fused: bool) -> Recipe:
        return _Rows(self.tensors, fused)


class _Rows(Recipe):
    def __init__(self, tensors: tuple[Any, ...], fused: bool) -> None:
        self._tensors = tensors
        self._gathers = fused and not any(isinstance(t, np.ma.MaskedArray) for t in tensors)
        self._as_tensors = any(map(is_tensor, tensors))
        self._sources = [_numpy_view(tensor) for tensor in tensors] if self._gathers else []
        row_bytes = sum(math.prod(t.shape[1:]) * t.dtype.itemsize for t in tensors)
        on_disk = any(map(_is_mapped, tensors))
        self._most_inline = 0 if on_disk else MOST_INLINE_BYTES // max(row_bytes, 64)
        places = Where.INLINE, Where.CPU
        self._row_steps = [(Step(self._row, where),) for where in places]
        self._batch_steps = [(Step(self._batch, where),) for where in places]

    def steps_for(self, items: Sequence[Any]) -> Steps:
        return self._row_steps[len(items) > self._most_inline]

    def plan_whole(self, indices: Sequence[Any]) -> WholeBatch | None:
        steps = self._batch_steps[len(indices) > self._most_inline]
        return WholeBatch(indices, steps, True) if self._gathers else None

    def fingerprint(self) -> str:
        return " ".join(f"{tuple(t.shape)}:{checksum(_some_values(t))}" for t in self._tensors)

    def _row(self, index: Any) -> tuple[Any, ...]:
        return tuple([tensor[index] for tensor in self._tensors])

    def _batch(self, indices: Any) -> tuple[Any, ...]:
        indices = np.asarray(indices)
        if indices.dtype.kind not in "iu":
            raise TypeError(f"indices must be integers, not {indices.dtype}")
        fields = [_gather(source, indices) for source in self._sources]
        return tuple(map(as_tensor, fields) if self._as_tensors else fields)


def _gather(source: Any, indices: Any) -> Any:
    if not isinstance(source, np.ndarray):
        return source[as_tensor(indices)]
    if source.dtype.kind in "OSU":
        return default_collate(source[indices].tolist() if source.ndim == 1 else source[indices])
    if not source.flags.c_contiguous:  # `take` would first copy all of it
        return np.ascontiguousarray(source[indices])
    if len(indices) * source.strides[0] <= MOST_INLINE_BYTES:
        return source.take(indices, 0)
    # With `out`, the checking mode copies twice.
    if not -len(source) <= indices.min() <= indices.max() < len(source):
        raise IndexError(f"an index is out of bounds for {len(source)} rows")
    out = allocate((len(indices), *source.shape[1:]), source.dtype)
    return source.take(indices, 0, out, mode="wrap")


def _numpy_view(tensor: Any) -> Any:
    """A plain array on the same memory if there can be one, since numpy gathers faster."""
    try:
        return tensor.numpy() if is_tensor(tensor) else np.asarray(tensor)
    except (TypeError, RuntimeError):  # on a device, in autograd, or of a dtype that numpy lacks
        return tensor


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def _some_values(tensor: Any) -> Any:
    rows = tensor[:: max(1, len(tensor) // 16)]
    return rows.detach().cpu().double().numpy() if is_tensor(rows) else rows
