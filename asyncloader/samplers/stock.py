"""Telling the samplers of torch and of this package from those that a user wrote."""

from typing import Any

import numpy as np

from asyncloader.runtime.torch import imported_torch
from asyncloader.samplers.batch import BatchSampler
from asyncloader.samplers.share import RankShare

TORCHS_RANDOM_SAMPLERS = "RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler"
LISTS = list, tuple, range, np.ndarray


def is_torchs(sampler: Any, *names: str) -> bool:
    """Whether it is of one of these classes of torch's, and not of a subclass."""
    data = imported_torch(".utils.data")
    return any(type(sampler) is getattr(data, name, None) for name in names)


def is_stock_batcher(sampler: Any) -> bool:
    return type(sampler) is BatchSampler or is_torchs(sampler, "BatchSampler")


def layers_of(sampler: Any) -> list[Any]:
    """The wrappers that only group or deal out, from the outside in, and then what they wrap."""
    is_wrapper = is_stock_batcher(sampler) or type(sampler) is RankShare
    return [sampler, *layers_of(sampler.sampler)] if is_wrapper else [sampler]


def is_stock_sampler(sampler: Any) -> bool:
    """Whether it is known not to depend on what the training step does during an epoch."""
    inner = layers_of(sampler)[-1]
    return (
        type(inner).__module__.startswith("asyncloader.samplers.")
        or type(inner) in LISTS
        or is_torchs(inner, "DistributedSampler", "SequentialSampler", *TORCHS_RANDOM_SAMPLERS)
    )
