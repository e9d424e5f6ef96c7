"""The form and the place in which the consumer gets its batches."""

import importlib.util
import inspect
import operator
import warnings
from collections.abc import Callable
from typing import Any

from asyncloader.collate.nesting import members_of, parts_of, rebuild
from asyncloader.collate.tensors import as_tensor, is_tensor
from asyncloader.loader.gpu import Gpu, Transfer, accelerator_type, is_plain_cpu_tensor
from asyncloader.runtime.byte_images import ByteImages
from asyncloader.runtime.memory import Allocator

_HOST_DEVICES = ("cpu",)
"""Batches are there already, and our threads make their floats sooner than the consumer could."""


class Destination:
    """Takes a collated batch through `prepare`, `start_copy` and `hand_over`, in that order.

    Attributes:
        allocator: Gives pinned memory to collate into. None unless batches are pinned.
        finishes_images: Whether a batch may hold `ByteImages`, a quarter of their floats' size.
        prepare: Converts and pins a batch. It blocks, and may be called from any thread. None
            unless batches are pinned.
        start_copy: Starts a batch's copy to the device, on the consumer's thread, and returns what
            `hand_over` takes. The batch occupies the device from then on. None without a device.
    """

    def __init__(self, output: str | None, pin_memory: bool, pin_device: str, device: Any) -> None:
        if output not in (None, "numpy", "torch"):
            raise ValueError(f"output must be 'numpy', 'torch' or None, not {output!r}")
        wants_accelerator = pin_memory or device is not None
        if output == "numpy" and wants_accelerator:
            raise ValueError("pin_memory and device give tensors, which output='numpy' excludes")
        torch: Any = _import_torch() if output or wants_accelerator else None
        if torch is None and (output == "torch" or device is not None):
            raise ModuleNotFoundError("output='torch' and device= need torch: pip install torch")
        accelerator = accelerator_type(torch) if torch and wants_accelerator else None
        if pin_memory:
            _check_pinning(torch, accelerator, pin_device)
        device = None if device is None else torch.device(device)
        if device is not None and device.type not in ("cpu", "meta", accelerator):
            raise ValueError(f"device={str(device)!r}, but torch finds no such accelerator")

        self._convert = (_as_numpy if output == "numpy" else as_tensor) if torch else None
        self._device: Any = None if device is None or device.type in _HOST_DEVICES else device
        self.finishes_images = self._device is not None
        self.allocator: Allocator | None = None
        self._to_gpu = device is not None and device.type == accelerator != "mps"
        self.prepare: Callable[[Any], Any] | None = None
        self.start_copy = None if self._device is None else self._start_copy
        if self._to_gpu or (pin_memory and accelerator not in (None, "mps")):
            self._gpu = Gpu(torch, device if self._to_gpu else torch.device(accelerator))
            self.prepare, self.allocator = self._prepare, self._gpu.allocate

    def begin_epoch(self) -> None:
        """Call this on the consumer's thread, whose current GPU is the one that "cuda" means."""
        if self.prepare:
            self._gpu.follow_current_device()

    def hand_over(self, batch: Any) -> Any:
        """The last step, on the consumer's thread."""
        if type(batch) is Transfer:
            batch = batch.finish()
        elif self._convert and not self.prepare:
            batch = _map(self._convert, batch)
        if self._device is None:
            return batch
        return _map(self._move, batch, stop_at=("to", "floats_on_device"))

    def _prepare(self, batch: Any) -> Any:
        with self._gpu.selected():
            return _map(self._pin, _map(as_tensor, batch), stop_at=("pin_memory",))

    def _pin(self, value: Any) -> Any:
        if is_plain_cpu_tensor(value):
            return self._gpu.pinned(value)
        on_cpu = value.is_cpu if is_tensor(value) else True
        return value.pin_memory() if on_cpu and _has_method(value, "pin_memory") else value

    def _start_copy(self, batch: Any) -> Any:
        """Only plain tensors go ahead: the memory that another `to` allocates is out of sight."""
        if not self._to_gpu:
            return batch
        pairs = []

        def reserve(value: Any) -> Any:
            if not is_plain_cpu_tensor(value):
                return value
            pairs.append((value, target := self._gpu.empty_like(value)))
            return target

        return self._gpu.start_transfer(_map(reserve, batch, stop_at=("to",)), pairs)

    def _move(self, value: Any) -> Any:
        if type(value) is ByteImages:
            return value.floats_on_device(self._move)
        if is_tensor(value):
            if self._device.type == "mps" and str(value.dtype) == "torch.float64":
                raise TypeError(
                    "device='mps' cannot hold float64, which is also what Python floats collate "
                    "to; make them float32 in the dataset or in collate_fn"
                )
        elif not _has_method(value, "to"):
            return value
        device = self._gpu.device if self._to_gpu else self._device
        if self._to_gpu and (is_tensor(value) or _takes_non_blocking(value.to)):
            moved = value.to(device, non_blocking=True)
        else:
            moved = value.to(device)
        return value if moved is None else moved  # some move in place


def _import_torch() -> Any:
    return importlib.import_module("torch") if importlib.util.find_spec("torch") else None


def _check_pinning(torch: Any, accelerator: str | None, pin_device: str) -> None:
    if accelerator is None:
        warnings.warn("pin_memory is skipped, as there is no accelerator", stacklevel=5)
    elif accelerator == "mps":
        warnings.warn("pin_memory is skipped, as torch cannot pin for MPS", stacklevel=5)
    elif pin_device and torch.device(pin_device).type != accelerator:
        raise ValueError(f"pin_memory_device={pin_device!r}, but the accelerator is {accelerator}")


def _map(function: Callable[[Any], Any], value: Any, stop_at: tuple[str, ...] = ()) -> Any:
    """Apply `function` to the leaves, among them any container with a method in `stop_at`.

    A container in which nothing changes is kept, since not every kind can be rebuilt.
    """
    parts = None if any(_has_method(value, name) for name in stop_at) else parts_of(value)
    if parts is None:
        return function(value)
    members = members_of(parts)
    mapped = [_map(function, member, stop_at) for member in members]
    return value if all(map(operator.is_, mapped, members)) else rebuild(value, mapped)


def _has_method(value: Any, name: str) -> bool:
    return callable(getattr(type(value), name, None))  # a field may have the same name


def _takes_non_blocking(method: Callable[..., Any]) -> bool:
    try:
        inspect.signature(method).bind("device", non_blocking=True)
    except (TypeError, ValueError):
        return False
    return True


def _as_numpy(value: Any) -> Any:
    return value.numpy(force=True) if is_tensor(value) else value
