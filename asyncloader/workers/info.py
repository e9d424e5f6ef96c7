"""What code in a worker process can learn about it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any
    """This worker's copy."""


_current: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """The worker that runs this code, or None outside a worker process."""
    return _current


def set_worker_info(info: WorkerInfo | None) -> None:
    global _current
    _current = info
