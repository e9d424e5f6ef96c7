"""Collating a batch that is bound for a GPU: into pinned memory, with its images left as bytes."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from asyncloader.datasets.recipe import Steps
from asyncloader.engine.messages import LoadSpec
from asyncloader.runtime.byte_images import finishes_on_device
from asyncloader.runtime.memory import Allocator, batch_allocator


class ForDevice:
    """Wraps our own code that makes a batch. Users' code never runs under these settings."""

    def __init__(self, allocator: Allocator | None, keeps_bytes: bool) -> None:
        self._allocator, self._keeps_bytes = allocator, keeps_bytes
        self._wrapped: dict[Steps, Steps] = {}

    def function(self, collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return functools.partial(self._call, collate)

    def steps(self, steps: Steps) -> Steps:
        if steps not in self._wrapped:
            wrapped = (replace(step, function=self.function(step.function)) for step in steps)
            self._wrapped[steps] = tuple(wrapped)
        return self._wrapped[steps]

    def _call(self, collate: Callable[[Any], Any], value: Any) -> Any:
        memory = batch_allocator.set(self._allocator)
        form = finishes_on_device.set(self._keeps_bytes)
        try:
            return collate(value)
        finally:
            batch_allocator.reset(memory)
            finishes_on_device.reset(form)


def for_device(spec: LoadSpec, allocator: Allocator | None) -> ForDevice | None:
    if allocator or spec.finishes_on_device:
        return ForDevice(allocator, spec.finishes_on_device)
    return None
