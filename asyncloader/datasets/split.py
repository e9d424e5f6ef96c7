"""Splitting a dataset at random."""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asyncloader.datasets.combinators import Subset, subset_at
from asyncloader.datasets.strata import assign_parts
from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.seeds import derive_seed, fresh_seed, given_seed
from asyncloader.runtime.torch import imported_torch
from asyncloader.samplers.blocks import blocks_of
from asyncloader.samplers.orders import permutation


def random_split(
    dataset: Any,
    lengths: Sequence[float],
    generator: Any = None,
    *,
    seed: int | None = None,
    stratify: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> list[Subset[Any]]:
    """Split a dataset at random, and return a `Subset` for each part.

    With a torch generator, or with no seed in a program that uses torch, the split is torch's.

    Args:
        dataset: Any dataset with a length.
        lengths: The parts' sizes, as counts or as fractions that sum to 1.
        generator: A numpy or torch generator that decides the split.
        seed: An integer that decides the split, in the place of `generator`.
        stratify: A value for each sample. Each value has about the same share in every part.
        groups: A value for each sample. Samples that share one stay in one part, so the parts'
            sizes are only near those that were asked for.
    """
    size = len(dataset)
    counts = _counts(lengths, size)
    shuffle = _shuffle(size, generator, seed)
    if (stratify is None and groups is None) or not size:
        bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
        chosen = [shuffle(np.arange(*part)) for part in bounds]
    else:
        order = shuffle(np.arange(size))
        parts = assign_parts(order, counts, stratify, groups)
        chosen = [order[parts == part] for part in range(len(counts))]
    if blocks_of(dataset):  # or a part that is not shuffled would need a row group for each sample
        chosen = list(map(np.sort, chosen))
    return [subset_at(dataset, indices) for indices in chosen]


def _shuffle(size: int, generator: Any, seed: int | None) -> Callable[[NDArray[Any]], Any]:
    # A model that was trained on torch's split must not be validated on part of it.
    torch = imported_torch()
    if torch and seed is None and isinstance(generator, torch.Generator | None):
        device = "cpu" if generator is None else generator.device
        order: NDArray[Any] = torch.randperm(size, generator=generator, device=device).cpu().numpy()
        return order.take
    seed = given_seed(seed, generator)
    return permutation(size, derive_seed("split", fresh_seed() if seed is None else seed))


def _counts(lengths: Sequence[float], size: int) -> list[int]:
    if math.isclose(sum(lengths), 1) and all(0 <= length <= 1 for length in lengths):
        counts = [math.floor(size * fraction) for fraction in lengths]
        for spare in range(size - sum(counts)):
            counts[spare % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"part {counts.index(0)} of the split is empty", stacklevel=3)
        return counts
    if sum(lengths) != size:
        raise ValueError(
            f"lengths sum to {sum(lengths)}: counts must sum to the dataset's length, {size}, "
            "and fractions to 1"
        )
    return [whole_number("each length", length, least=0) for length in lengths]
