"""What a worker is sent before it can load."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.plan import StreamPlan
from asyncloader.engine.messages import LoadSpec
from asyncloader.workers.environment import ParentEnvironment
from asyncloader.workers.pickling import Packed, pack_dataset


@dataclass(frozen=True)
class Payload:
    """The user's objects. They travel in one pickle, so what they share stays shared."""

    spec: LoadSpec
    stream_recipe: Recipe | None
    worker_init_fn: Callable[[int], Any] | None

    @classmethod
    def of(
        cls, spec: LoadSpec, recipe: Recipe, worker_init_fn: Callable[[int], Any] | None
    ) -> Self:
        if not isinstance(spec.dataset, StreamPlan):
            return cls(spec, None, worker_init_fn)
        # The parent alone reads a stream, so it is never repeated, and need not pickle.
        return cls(replace(spec, dataset=StreamPlan(None, is_async=False)), recipe, worker_init_fn)

    @property
    def dataset(self) -> Any:
        return None if self.stream_recipe else self.spec.dataset

    def recipe(self) -> Recipe:
        # Sync calls take turns in a worker, and `concurrency` must not change what they draw.
        return self.stream_recipe or replace(self.spec, concurrency=None).recipe()

    def pack(self, advice: str) -> tuple[Packed, bool]:
        """Also says whether it holds code that may draw from a global generator."""
        try:
            return pack_dataset(self)
        except Exception as error:
            raise pickle.PicklingError(
                "the dataset, its transforms, collate_fn and worker_init_fn must pickle to reach "
                f"the workers ({type(error).__name__}: {error}). Open files, connections and locks "
                f"on first use or in worker_init_fn{advice}"
            ) from error


@dataclass(frozen=True)
class OpenRequest:
    """The start of one worker's part in a run."""

    run: int
    worker: int
    workers: int
    seed: int
    persistent: bool
    may_draw: bool
    environment: ParentEnvironment
