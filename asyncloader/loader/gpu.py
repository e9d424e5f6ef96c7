"""Pinned memory, and copies to a GPU that overlap the training step."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.runtime.torch import imported_torch


def accelerator_type(torch: Any) -> str | None:
    """The kind of accelerator that torch finds, such as "cuda" or "mps"."""
    if hasattr(torch, "accelerator"):  # from torch 2.6
        found = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
        return str(found.type) if found else None
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else None


def is_plain_cpu_tensor(value: Any) -> bool:
    """Whether copying its elements copies all there is to it."""
    torch = imported_torch()
    if not (type(value) is torch.Tensor and value.is_cpu and value.layout == torch.strided):
        return False
    special = value.is_quantized or value.is_nested or value.requires_grad
    return not (special or value.is_conj() or value.is_neg())


class Gpu:
    """One loader's use of an accelerator that has streams. It is not touched before an epoch."""

    def __init__(self, torch: Any, device: Any) -> None:
        self.device = device
        self._torch = torch
        self._api = getattr(torch, device.type)
        self._follows_consumer = device.index is None
        self._copy_streams: dict[Any, Any] = {}
        self._allocated = weakref.WeakValueDictionary[int, NDArray[np.uint8]]()
        # numpy lacks bfloat16 and the other short types, but can copy their bits.
        self._integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32}

    def follow_current_device(self) -> None:
        if self._follows_consumer:
            self.device = self._torch.device(self.device.type, self._api.current_device())

    def selected(self) -> Any:
        """A block in which this GPU is the thread's current one.

        Threads start on GPU 0, where every rank would otherwise take memory for a context.
        """
        return self._api.device(self.device)

    def allocate(self, size: int) -> NDArray[np.uint8]:
        """Pinned bytes to collate into. Tensors on them must go through `pinned`."""
        with self.selected():
            tensor = self._torch.empty(size, dtype=self._torch.uint8, device="cpu", pin_memory=True)
        array: NDArray[np.uint8] = tensor.numpy()
        self._allocated[tensor.data_ptr()] = array
        return array

    def pinned(self, tensor: Any) -> Any:
        """Like `pin_memory()`, which would start a team of threads for each of ours.

        What someone else pinned is copied too, as they may refill it before the GPU has read it.
        """
        if (array := self._allocated.get(tensor.untyped_storage().data_ptr())) is not None:
            # Only through its own storage does torch know not to reuse it during a copy.
            owner: Any = array.base
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            return tensor.new_empty(0).set_(owner.untyped_storage(), *layout)
        copy = self._torch.empty_like(tensor, pin_memory=True)
        bits = self._integers.get(tensor.element_size(), tensor.dtype)
        np.copyto(copy.view(bits).numpy(), tensor.view(bits).numpy())
        return copy

    def empty_like(self, tensor: Any) -> Any:
        return self._torch.empty_like(tensor, device=self.device)

    def start_transfer(self, batch: Any, pairs: Sequence[tuple[Any, Any]]) -> "Transfer":
        """Copy each `(source, target)` on a stream of its own. `batch` holds the targets.

        The targets' memory belongs to the consumer's stream, so torch reuses it as soon as a batch
        is dropped, however far Python runs ahead of the GPU.
        """
        with self.selected():
            if self.device not in self._copy_streams:
                self._copy_streams[self.device] = self._api.Stream()
            stream, consumer = self._copy_streams[self.device], self._api.current_stream()
            transfer = Transfer(self._api, batch, [target for _, target in pairs], consumer)
            stream.wait_stream(consumer)  # an earlier step may yet read that memory
            with self._api.stream(stream):
                try:
                    for source, target in pairs:
                        target.copy_(source, non_blocking=True)
                finally:
                    transfer.copied.record(stream)
        return transfer


class Transfer:
    """A batch on its way to the GPU."""

    def __init__(self, api: Any, batch: Any, targets: Sequence[Any], owner: Any) -> None:
        self.copied = api.Event()
        self._api, self._batch, self._targets = api, batch, targets
        self._owner = owner
        self._finished = False

    def finish(self) -> Any:
        """The batch, for the current stream. The GPU waits for the copy, and Python does not."""
        stream = self._api.current_stream(self._owner.device)
        stream.wait_event(self.copied)
        if stream != self._owner:
            for target in self._targets:
                target.record_stream(stream)
        self._finished = True
        return self._batch

    def __del__(self) -> None:
        if not self._finished:  # the memory's next user must wait for the copy into it
            self._owner.wait_event(self.copied)
