"""What Accelerate's `skip_first_batches` makes of our loader. Hugging Face's Trainer resumes so."""

import itertools
from collections.abc import AsyncIterator, Iterator
from typing import Any


class Skipping:
    """The loader's epochs without their first batches, which are not loaded where that can be."""

    def __init__(self, loader: Any, batches: int) -> None:
        self._loader, self._batches = loader, batches

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def __len__(self) -> int:
        return max(len(self._loader) - self._batches, 0)

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self._loader, self._skip(), None)

    async def __aiter__(self) -> AsyncIterator[Any]:
        left = self._skip()
        async for batch in self._loader:
            if (left := left - 1) < 0:
                yield batch

    def _skip(self) -> int:
        """Returns how many must be loaded and dropped."""
        each = getattr(self._loader, "batches_a_step", 1)
        left: int = self._loader._counter.skip(self._batches * each)
        return left // each
