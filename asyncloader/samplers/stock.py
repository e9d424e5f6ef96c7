"""Telling the samplers of torch and of this package from those that a user wrote."""

from typing import Any

import numpy as np

from asyncloader.runtime.torch import imported_torch

_TORCHS_SAMPLERS = (
    "DistributedSampler",
    "RandomSampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
)


def is_stock_sampler(sampler: Any) -> bool:
    """Whether it is known not to depend on what the training step does during an epoch."""
    cls, torchs = type(sampler), imported_torch(".utils.data")
    is_ours = cls.__module__.startswith("asyncloader.samplers.")
    if cls.__name__ == "BatchSampler" and (is_ours or cls is getattr(torchs, "BatchSampler", None)):
        return is_stock_sampler(sampler.sampler)
    known = (getattr(torchs, name, None) for name in _TORCHS_SAMPLERS)
    return is_ours or cls in (list, tuple, range, np.ndarray, *known)
