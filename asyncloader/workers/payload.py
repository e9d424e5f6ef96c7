"""What a worker is sent before it can load."""

import contextlib
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.plan import StreamPlan
from asyncloader.engine.messages import LoadSpec
from asyncloader.workers.pickling import Contents, Packed, pack_dataset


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
        return self.stream_recipe or self.spec.recipe()

    def pack(self, advice: str) -> tuple[Packed, Contents]:
        try:
            return pack_dataset(self)
        except Exception as error:
            raise pickle.PicklingError(
                "the dataset, its transforms, collate_fn and worker_init_fn must pickle to reach "
                f"the workers ({type(error).__name__}: {error}). Open files, connections and locks "
                f"on first use or in worker_init_fn{advice}"
            ) from error


class SharedPayload(NamedTuple):
    """A payload, in a place from which workers can fetch it."""

    handle: Any
    may_draw: bool
    slow_libraries: tuple[str, ...] = ()


class ParentEnvironment:
    """What imports, relative paths and warnings depend on, as a worker never runs the script."""

    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._path = [os.path.abspath(entry) for entry in sys.path]
        self._arguments = sys.argv.copy()  # a module may parse them as it is imported
        # Another category may take seconds to import, and "error" would break the worker itself.
        self._filters: list[Any] = [
            (action, message, category, module, line)
            for action, message, category, module, line in warnings.filters
            if category.__module__ == "builtins" and action != "error"
        ]

    def adopt(self) -> None:
        with contextlib.suppress(OSError):  # another machine may not have it
            os.chdir(self._folder)
        sys.path += [entry for entry in self._path if entry not in sys.path]
        sys.argv = self._arguments
        for action, message, category, module, line in reversed(self._filters):
            warnings.filterwarnings(action, _text(message), category, _text(module), line)


def _text(pattern: object) -> str:
    return str(getattr(pattern, "pattern", pattern or ""))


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
