"""Indices in groups."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from itertools import islice
from typing import Any

from asyncloader.runtime.indices import whole_number
from asyncloader.samplers.base import Sampler
from asyncloader.samplers.orders import batch_count


class BatchSampler(Sampler[list[int]]):
    """Groups another sampler's indices into lists of `batch_size`.

    With `drop_last`, a short last list is left out.
    """

    def __init__(
        self, sampler: AsyncIterable[Any] | Iterable[Any], batch_size: int, drop_last: bool
    ) -> None:
        if not isinstance(drop_last, bool):
            raise ValueError(f"drop_last must be True or False, not {drop_last!r}")
        self.sampler: Any = sampler
        self.batch_size = whole_number("batch_size", batch_size)
        self.drop_last = drop_last

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while self._keeps(batch := list(islice(indices, self.batch_size))):
            yield batch

    async def __aiter__(self) -> AsyncIterator[list[int]]:
        if not isinstance(self.sampler, AsyncIterable) or not is_async_sampler(self.sampler):
            for batch in self:
                yield batch
            return
        batch = []
        async for index in self.sampler:
            batch.append(index)
            if len(batch) == self.batch_size:
                yield batch
                batch = []
        if self._keeps(batch):
            yield batch

    def _keeps(self, batch: list[int]) -> bool:
        return len(batch) >= (self.batch_size if self.drop_last else 1)


def is_async_sampler(sampler: Any) -> bool:
    """Whether iterating it runs async code of the user's, rather than a plain `__iter__`."""
    method = getattr(type(sampler), "__aiter__", Sampler.__aiter__)
    if method is BatchSampler.__aiter__:
        return type(sampler).__iter__ is BatchSampler.__iter__ and is_async_sampler(sampler.sampler)
    return method is not Sampler.__aiter__ or (
        not hasattr(sampler, "__iter__") and (isinstance(sampler, Sampler))
    )
