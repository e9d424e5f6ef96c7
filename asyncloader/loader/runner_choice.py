"""The runner that a loader's arguments ask for."""

import os
from typing import Any

from asyncloader.engine.local import LocalRunner
from asyncloader.engine.runner import Runner
from asyncloader.loader.arguments import require
from asyncloader.loader.runners import RayActors

_START_METHODS = ("spawn", "forkserver", "fork")


def choose_runner(
    runner: Any,
    num_workers: int,
    worker_init_fn: Any,
    multiprocessing_context: Any,
    persistent_workers: bool,
) -> Runner:
    runner = RayActors() if runner == "ray" else runner
    if not (num_workers or isinstance(runner, RayActors)):
        _check_name(runner)
        require(not persistent_workers, "persistent_workers needs num_workers > 0")
        require(multiprocessing_context is None, "multiprocessing_context needs num_workers > 0")
        return LocalRunner(runner)
    if not (worker_init_fn is None or callable(worker_init_fn)):
        raise TypeError(f"worker_init_fn must be a function, not {worker_init_fn!r}")

    from asyncloader.workers.runner import RemoteRunner

    if isinstance(runner, RayActors):
        require(multiprocessing_context is None, "Ray excludes multiprocessing_context")

        from asyncloader.workers.ray import Actors

        actors = Actors(runner.options)
        count = num_workers or actors.usual_count()
        return RemoteRunner(actors, count, worker_init_fn, persistent_workers)
    _check_name(runner)
    require(runner is None, f"runner={runner!r} loads in this process, so it excludes num_workers")
    require(os.name == "posix", "num_workers does not work on Windows; leave it at 0, or use Ray")

    from asyncloader.workers.process.parent import Processes

    processes = Processes(fork=_start_method(multiprocessing_context) == "fork")
    return RemoteRunner(processes, num_workers, worker_init_fn, persistent_workers)


def _check_name(runner: Any) -> None:
    require(
        runner in (None, "loop", "thread"),
        f"runner must be 'loop', 'thread', 'ray' or None, not {runner!r}",
    )


def _start_method(context: Any) -> Any:
    method = context.get_start_method() if hasattr(context, "get_start_method") else context
    require(
        method is None or method in _START_METHODS,
        f"multiprocessing_context must be one of {_START_METHODS} or a context, not {context!r}",
    )
    return method
