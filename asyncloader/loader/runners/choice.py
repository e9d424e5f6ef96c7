"""The runner that a loader's arguments ask for."""

from typing import Any

from asyncloader.loader.arguments import require
from asyncloader.loader.runners.base import Runner
from asyncloader.loader.runners.local import LocalRunner


def choose_runner(
    runner: Any,
    num_workers: int,
    worker_init_fn: Any,
    multiprocessing_context: Any,
    persistent_workers: bool,
) -> Runner:
    require(
        runner in (None, "loop", "thread"),
        f"runner must be 'loop', 'thread' or None, not {runner!r}",
    )
    require(num_workers == 0, "num_workers")
    require(not persistent_workers, "persistent_workers needs num_workers > 0")
    require(multiprocessing_context is None, "multiprocessing_context needs num_workers > 0")
    return LocalRunner(runner)
