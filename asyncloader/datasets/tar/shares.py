"""Which shards there are, and which part of them is a rank's."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import bracex

from asyncloader.storage import is_remote, redact
from asyncloader.storage.uris import Location

MOST_SHARDS = 1_000_000


class Share(NamedTuple):
    """The samples of a shard whose number, modulo `period`, is in `turns`."""

    uri: str
    turns: range
    period: int


def expand(patterns: Location | Iterable[Location]) -> list[str]:
    """The paths, URIs and globs that one or more brace patterns stand for."""
    uris: list[str] = []
    for given in [patterns] if isinstance(patterns, str | os.PathLike) else patterns:
        pattern = os.fspath(given)
        if not is_remote(pattern):
            pattern = pattern.replace(os.sep, "/")  # a backslash would escape a brace
        try:
            uris += filter(None, bracex.iexpand(pattern, keep_escapes=True, limit=MOST_SHARDS))
        except bracex.ExpansionLimitException:
            raise ValueError(f"{redact(pattern)} names more than {MOST_SHARDS:,} shards") from None
    if not uris:
        raise ValueError("shards is empty: give a path, a URL, a pattern or a list of them")
    return uris


def shares_of(uris: Sequence[str], rank: int, world_size: int) -> list[Share]:
    """An equal part of the shards, whatever their number. No seed is involved: ranks' may differ.

    Every shard is cut into `world_size` turns, and every rank takes the next `len(uris)` turns,
    so it has at most two shards that it reads together with other ranks. They are dealt by name,
    since each machine may list a folder in another order, and returned in the order given.
    """
    by_name = sorted(range(len(uris)), key=uris.__getitem__)
    first, end = rank * len(uris), (rank + 1) * len(uris)
    shares = {}
    for shard in range(first // world_size, (end - 1) // world_size + 1):
        base = shard * world_size
        turns = range(max(first - base, 0), min(end - base, world_size))
        place = by_name[shard]
        shares[place] = Share(uris[place], turns, world_size)
    return [shares[place] for place in sorted(shares)]
