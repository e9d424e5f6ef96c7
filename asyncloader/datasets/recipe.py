"""How a dataset tells the loader to load it."""

import inspect
from collections.abc import Sequence
from typing import Any

from asyncloader.runtime.threads import ThreadPool, blocking_pool, cpu_pool

DEFAULT_WIDTH = 64

SMALLEST_CACHED_IMAGE = 4096
"""A file with fewer bytes is decoded about as quickly as its pixels are looked up in a cache."""


class Recipe:
    """A dataset's loading, split into steps that the engine can overlap.

        indices --locate--> items --read--> raw --decode--> samples
                  a batch          on a loop    on threads

    A batch for which `must_read` is false skips `read`: its items go to `decode` as they are.
    `decode` may return a coroutine, as when a user's transform is async; it is awaited on the
    user's loop, and its result is the sample.
    """

    on_caller_loop = False
    """`read` runs a user's async code, which belongs on the user's loop."""

    decodes = True
    """If false, what `read` returns is the sample."""

    lane: ThreadPool | None = None
    """The one thread for `decode`, if it is a user's code that may not be thread-safe."""

    may_block = False
    """`decode` is a user's code that may wait as well as compute."""

    contexts: tuple[Any, ...] = ()
    """Async context managers to hold open while loading."""

    bulk: "Recipe | None" = None
    """A recipe to try first, with one item for a whole batch and a list of samples as result."""

    collates = False
    """This bulk recipe's result is not a list, but what `default_collate` would make of it."""

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        """Look up a batch's items, cheaply and without I/O. `indices` is a list or an array."""
        return as_list(indices)

    def must_read(self, items: Sequence[Any]) -> bool:
        return False

    async def read(self, item: Any) -> Any:
        return item

    def decode(self, raw: Any) -> Any:
        return raw

    def is_light(self, count: int) -> bool:
        """Whether decoding `count` samples never waits and takes less than a trip to a thread."""
        return False

    def width(self) -> int:
        """How many reads are worth having in flight now."""
        return DEFAULT_WIDTH

    def describe(self, index: Any) -> str:
        """Where a sample comes from, for error messages, without secrets. May be empty."""
        return ""

    def fingerprint(self) -> str:
        """Tells this data from other data of the same length, but not from a moved copy."""
        return ""

    async def load(self, index: Any) -> Any:
        """Take one sample through all the steps."""
        (item,) = items = self.locate([index])
        raw = await self.read(item) if self.must_read(items) else item
        if not self.decodes:
            return raw
        sample = self.decode(raw) if self.is_light(1) else await self.pool().run(self.decode, raw)
        return await sample if inspect.iscoroutine(sample) else sample

    def pool(self) -> ThreadPool:
        return self.lane or (blocking_pool if self.may_block else cpu_pool)


class Delegating(Recipe):
    """Does as another recipe does, except for what a subclass defines. `bulk` is left to that."""

    def __init__(self, inner: Recipe) -> None:
        self._inner = inner
        for name in _DELEGATED - vars(type(self)).keys():
            setattr(self, name, getattr(inner, name))  # not forwarded, so that a call costs no more


_DELEGATED = {name for name in vars(Recipe) if name[0] != "_"} - {"bulk", "load", "pool"}


def as_list(indices: Sequence[Any]) -> list[Any]:
    """Indices as plain Python values, which is what users' datasets expect."""
    return indices.tolist() if hasattr(indices, "tolist") else list(indices)
