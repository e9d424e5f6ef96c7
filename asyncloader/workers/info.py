"""What code in a worker process can learn about it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WorkerInfo:
    """What `get_worker_info()` returns in a worker.

    Attributes:
        id: The worker's number, from 0.
        num_workers: The number of workers.
        seed: A seed that differs from worker to worker.
        dataset: This worker's copy of the dataset, or `None` for a stream.
    """

    id: int
    num_workers: int
    seed: int
    dataset: Any


_current: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """The worker that runs this code, or None outside a worker process."""
    return _current


def set_worker_info(info: WorkerInfo | None) -> None:
    global _current
    _current = info
