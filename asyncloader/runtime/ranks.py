"""Which of a job's processes this one is."""

import os

from asyncloader.runtime.torch import imported_torch


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fill in what was not given, from torch's process group, else `RANK` and `WORLD_SIZE`."""
    group = imported_torch(".distributed")
    if group and group.is_available() and group.is_initialized():
        rank = group.get_rank() if rank is None else rank
        world_size = group.get_world_size() if world_size is None else world_size
    rank = _from_environment("RANK") if rank is None else rank
    world_size = _from_environment("WORLD_SIZE") if world_size is None else world_size
    if not 0 <= rank < world_size:
        raise ValueError(f"rank {rank} is not one of {world_size} ranks, which count from 0")
    return rank, world_size


def _from_environment(name: str) -> int:
    value = os.environ.get(name, "")
    if not value.isdecimal():
        raise ValueError(
            f"cannot tell this process's place among the ranks, as {name} is {value or 'not set'}: "
            "pass the rank and their number, initialise torch.distributed, or set RANK and "
            "WORLD_SIZE"
        )
    return int(value)
