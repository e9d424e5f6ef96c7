"""Which part of a split each sample goes to, if values must be spread or kept together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Numbers = NDArray[np.intp]


def assign_parts(
    order: Numbers, counts: Sequence[int], stratify: ArrayLike | None, groups: ArrayLike | None
) -> Numbers:
    """A part's number for each sample of `order`, which is the only source of chance."""
    strata = np.zeros_like(order) if stratify is None else _numbered("stratify", stratify, order)
    if groups is not None:
        return _by_groups(counts, strata, _numbered("groups", groups, order))
    # Each part takes its turns at even intervals, as the samples are dealt a stratum at a time.
    times = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
    turns = np.repeat(np.arange(len(counts)), counts)[times.argsort(kind="stable")]
    parts = np.empty_like(order)
    parts[strata.argsort(kind="stable")] = turns
    return parts


def _by_groups(counts: Sequence[int], strata: Numbers, groups: Numbers) -> Numbers:
    """Each group goes to the part that most lacks samples of the strata that the group has."""
    wanted = np.flatnonzero(counts)
    sizes = np.bincount(groups)
    if len(sizes) < len(wanted):
        raise ValueError(f"{len(sizes)} groups cannot fill {len(wanted)} parts")
    shares = [counts[part] / len(groups) for part in wanted.tolist()]
    main = _main_strata(strata, groups)
    # Large groups go first, so that small ones can even out what is left. Not by exact size,
    # which would leave nothing to chance.
    turns = np.lexsort((-np.log2(sizes).astype(int), main))
    lacking, stratum = [0.0] * len(wanted), -1
    totals = np.bincount(main, sizes).tolist()
    chosen = np.empty(len(sizes), np.intp)
    for group, size, own in zip(
        *(a.tolist() for a in (turns, sizes[turns], main[turns])), strict=True
    ):
        if own != stratum:
            stratum = own
            lacking = [
                old + share * totals[own] for old, share in zip(lacking, shares, strict=True)
            ]
        chosen[group] = part = lacking.index(max(lacking))
        lacking[part] -= size
    for empty in np.setdiff1d(np.arange(len(wanted)), chosen):
        spare = np.flatnonzero(chosen == np.bincount(chosen).argmax())
        chosen[spare[sizes[spare].argmin()]] = empty
    parts: Numbers = wanted[chosen[groups]]
    return parts


def _main_strata(strata: Numbers, groups: Numbers) -> Numbers:
    """Each group's rarest stratum, which is the one that could be missing from a part."""
    by_rarity = np.bincount(strata).argsort(kind="stable")
    rarest = np.full(groups.max() + 1, len(by_rarity))
    np.minimum.at(rarest, groups, by_rarity.argsort()[strata])
    return rarest


def _numbered(name: str, values: ArrayLike, order: Numbers) -> Numbers:
    """Equal numbers for equal values, for the samples of `order`, by first appearance in it."""
    try:
        array: NDArray[Any] = np.asarray(values)
    except ValueError:
        raise ValueError(
            f"{name} takes one value for each sample, not lists of different lengths"
        ) from None
    if array.shape[:1] != order.shape or array.ndim > 2:
        raise ValueError(
            f"{name} takes one value for each of the {len(order):,} samples, "
            f"not the shape {array.shape}"
        )
    if array.dtype == object:  # such values need not have an order
        numbers: dict[Any, int] = {}
        keys = map(tuple, array[order]) if array.ndim == 2 else array[order]
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)
    axis = 0 if array.ndim == 2 else None
    _, firsts, found = np.unique(array[order], return_index=True, return_inverse=True, axis=axis)
    by_appearance: Numbers = firsts.argsort().argsort()[found.reshape(-1)]
    return by_appearance
