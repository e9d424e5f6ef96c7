"""A framework's way of dealing a sampler's items out to the ranks."""

from collections.abc import Iterator
from typing import Any


class RankShare:
    """What `dealer` takes of `sampler` for one rank. That depends on nothing but the epoch."""

    def __init__(self, dealer: Any, sampler: Any, rank: int, num_replicas: int) -> None:
        self.dealer = dealer
        self.sampler = sampler
        self.rank, self.num_replicas = rank, num_replicas

    def __len__(self) -> int:
        return len(self.dealer)

    def __iter__(self) -> Iterator[Any]:
        yield from self.dealer

    def fingerprint(self) -> str:
        names = "shuffle", "seed", "split_batches", "even_batches"
        settings = {name: value for name, value in vars(self.dealer).items() if name in names}
        return f"{type(self.dealer).__name__}({settings})"
