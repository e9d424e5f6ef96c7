"""The runner that a loader's arguments ask for."""

import os
from typing import Any

from asyncloader.engine.runner import LocalRunner, Runner

_START_METHODS = ("spawn", "forkserver", "fork")


class RayActors:
    """`runner="ray"`, with options for each actor: those of `ray.remote`, such as `resources`."""

    def __init__(self, **options: Any) -> None:
        self.options = options


def choose_runner(
    runner: Any,
    num_workers: int,
    worker_init_fn: Any,
    multiprocessing_context: Any,
    persistent_workers: bool,
) -> Runner:
    runner = RayActors() if runner == "ray" else runner
    if not (isinstance(runner, RayActors) or runner in (None, "loop", "thread")):
        raise ValueError(f"runner must be 'loop', 'thread', 'ray' or None, not {runner!r}")
    if not (num_workers or isinstance(runner, RayActors)):
        if persistent_workers:
            raise ValueError("persistent_workers needs num_workers > 0")
        if multiprocessing_context is not None:
            raise ValueError("multiprocessing_context needs num_workers > 0")
        return LocalRunner(runner)
    if not (worker_init_fn is None or callable(worker_init_fn)):
        raise TypeError(f"worker_init_fn must be a function, not {worker_init_fn!r}")

    from asyncloader.workers.runner import WorkerRunner

    if isinstance(runner, RayActors):
        if multiprocessing_context is not None:
            raise ValueError("Ray excludes multiprocessing_context")

        from asyncloader.workers.ray import RayBackend

        actors = RayBackend(runner.options)
        count = num_workers or actors.usual_count()
        return WorkerRunner(actors, count, worker_init_fn, persistent_workers)
    if runner is not None:
        raise ValueError(f"runner={runner!r} loads in this process, so it excludes num_workers")
    method = _start_method(multiprocessing_context)
    if method == "fork" and not hasattr(os, "fork"):
        raise ValueError('Windows cannot fork; leave multiprocessing_context="fork" out')

    from asyncloader.workers.process.parent import ProcessBackend

    return WorkerRunner(ProcessBackend(method), num_workers, worker_init_fn, persistent_workers)


def _start_method(context: Any) -> Any:
    method = context.get_start_method() if hasattr(context, "get_start_method") else context
    if not (method is None or method in _START_METHODS):
        raise ValueError(
            f"multiprocessing_context must be one of {_START_METHODS} or a context, not {context!r}"
        )
    return method
