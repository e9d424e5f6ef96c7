"""Batches as torch tensors: converted, pinned, and copied to a device ahead of their use."""

import importlib.util
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from asyncloader.collate.nesting import leaves, map_leaves
from asyncloader.collate.tensors import as_tensor, is_tensor
from asyncloader.engine.errors import add_note
from asyncloader.engine.messages import BatchResult
from asyncloader.engine.runner import Emit
from asyncloader.runtime.threads import blocking_pool


@dataclass(frozen=True)
class _InTransit:
    batch: Any
    copied: Any
    """An event on the side stream."""


class Destination:
    """The form and the place in which the consumer wants its batches."""

    def __init__(self, output: str | None, pin_memory: bool, pin_device: str, device: Any) -> None:
        if output not in (None, "numpy", "torch"):
            raise ValueError(f"output must be 'numpy', 'torch' or None, not {output!r}")
        if output == "numpy" and (pin_memory or device is not None):
            raise ValueError("pin_memory and device give tensors, which output='numpy' excludes")
        has_torch = bool(output or pin_memory or device is not None) and _has_torch()
        if (output == "torch" or device is not None) and not has_torch:
            raise ModuleNotFoundError("output='torch' and device= need torch: pip install torch")
        self._convert = (_as_numpy if output == "numpy" else as_tensor) if has_torch else None
        torch: Any = importlib.import_module("torch") if has_torch else None
        self._torch = torch
        self._device: Any = None
        self._stream: Any = None
        self._stream_lock = threading.Lock()
        accelerator = self._accelerator() if pin_memory or device is not None else None
        self._pin = pin_memory and accelerator is not None
        if self._pin and pin_device and self._torch.device(pin_device).type != accelerator:
            raise ValueError(
                f"pin_memory_device={pin_device!r}, but the accelerator is {accelerator}"
            )
        if pin_memory and not self._pin:
            warnings.warn("pin_memory is skipped, as there is no accelerator", stacklevel=3)
        if device is not None:
            self._aim_at(self._torch.device(device), accelerator)

    @property
    def stage(self) -> Callable[[BatchResult, Emit], None] | None:
        """What to do with a result on its way from the runner to the window."""
        return self._stage if self._pin or self._device is not None else None

    def hand_over(self, batch: Any) -> Any:
        """The last step, on the consumer's thread."""
        if type(batch) is _InTransit:
            stream = self._torch.accelerator.current_stream(self._device)
            stream.wait_event(batch.copied)
            for tensor in filter(is_tensor, leaves(batch.batch)):
                tensor.record_stream(stream)  # or the side stream could reuse its memory too soon
            return batch.batch
        return map_leaves(self._convert, batch) if self._convert else batch

    def _accelerator(self) -> str | None:
        if self._torch is None or not self._torch.accelerator.is_available():
            return None
        return str(self._torch.accelerator.current_accelerator().type)

    def _aim_at(self, device: Any, accelerator: str | None) -> None:
        if device.type not in ("cpu", "meta", accelerator):
            raise ValueError(f"device={str(device)!r}, but torch finds no such accelerator")
        if device.type == accelerator and accelerator != "mps":  # which shares the host's memory
            # Other threads have their own current device, so it is fixed here.
            index = self._torch.accelerator.current_device_index()
            device = self._torch.device(accelerator, index) if device.index is None else device
            self._pin, self._stream = True, self._torch.Stream(device)
        self._device = None if device.type == "cpu" else device

    def _stage(self, result: BatchResult, emit: Emit) -> None:
        def move() -> None:
            try:
                result.batch = self._move(result.batch)
            except Exception as error:
                result.error = add_note(error, "while pinning a batch or copying it to the device")
            emit(result)

        blocking_pool.submit(move)

    def _move(self, batch: Any) -> Any:
        batch = map_leaves(as_tensor, batch)
        if self._pin:
            batch = (
                batch.pin_memory() if hasattr(batch, "pin_memory") else map_leaves(_pinned, batch)
            )
        if self._stream is None:
            return batch if self._device is None else map_leaves(self._to_device, batch)
        with self._stream_lock, self._stream:  # entering a stream is not thread-safe
            return _InTransit(map_leaves(self._to_device, batch), self._stream.record_event())

    def _to_device(self, value: Any) -> Any:
        return value.to(self._device, non_blocking=self._pin) if is_tensor(value) else value


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _pinned(value: Any) -> Any:
    on_host = getattr(value, "is_cpu", True)
    return value.pin_memory() if on_host and hasattr(value, "pin_memory") else value


def _as_numpy(value: Any) -> Any:
    return value.numpy(force=True) if is_tensor(value) else value
