"""How a dataset tells the loader to load it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from asyncloader.runtime.steps import Step, Where, run_steps

DEFAULT_CONCURRENCY = 64

SMALLEST_CACHED_IMAGE = 4096
"""A file with fewer bytes is decoded about as quickly as its pixels are looked up in a cache."""

Steps = tuple[Step, ...]


class Group(NamedTuple):
    """The samples of a batch that take the same steps."""

    slots: Sequence[int]
    items: Sequence[Any]
    """For each slot, the value that the first step is given."""
    steps: Steps


class WholeBatch(NamedTuple):
    """Steps that load all of a batch at once, from one item."""

    item: Any
    steps: Steps
    collates: bool = False
    """They give what `default_collate` would make of the samples, rather than their list."""


class Recipe:
    """A dataset's loading, as steps that the engine can overlap. One is made for each epoch.

        indices --locate--> items --step--> ... --step--> samples

    Most recipes set `steps` and define `locate`. Make each `Step` once, and not for each batch:
    the engine remembers its way through them.
    """

    steps: Steps = ()
    """The usual steps. Those that `steps_for` gives instead run the same foreign code."""

    members: Sequence["Recipe"] = ()
    """The recipes that this one wraps."""

    contexts: tuple[Any, ...] = ()
    """Async context managers to hold open while loading, besides those of the members."""

    slow_steps: tuple[str, ...] = ()
    """The names of the transforms that are not ours, and have no equal. The loader fills it in."""

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        """Look up a batch's items, cheaply and without I/O. `indices` is a list or an array."""
        return as_list(indices)

    def steps_for(self, items: Sequence[Any]) -> Steps:
        """A batch's steps. A slow disk or a warm cache may call for other ones than usual."""
        return self.steps

    def plan(self, indices: Sequence[Any]) -> Sequence[Group]:
        items = self.locate(indices)
        return [Group(range(len(items)), items, self.steps_for(items))]

    def plan_whole(self, indices: Sequence[Any]) -> WholeBatch | None:
        """A quicker way than sample by sample, if there is one."""
        return None

    def concurrency(self) -> int:
        """How many reads are worth having in flight now."""
        return max((member.concurrency() for member in self.members), default=DEFAULT_CONCURRENCY)

    def host_shares(self) -> Mapping[str, float]:
        """The share of the rows that each remote host holds, by its root, if that is known.

        A host that holds most of one member counts as such, however large the others are.
        """
        return largest_shares(member.host_shares() for member in self.members)

    def describe(self, index: Any) -> str:
        """Where a sample comes from, for error messages, without secrets. May be empty."""
        return ""

    def fingerprint(self) -> str:
        """Tells this data from other data of the same length, but not from a moved copy."""
        return "+".join(member.fingerprint() for member in self.members)

    def is_plain(self) -> bool:
        """Whether all of it is what torch would run on demand: plain datasets and lists."""
        return bool(self.members) and all(member.is_plain() for member in self.members)

    def is_replaced(self) -> bool:
        """Whether all of it is torchvision's datasets and transforms, run as their equals here."""
        only_wraps = bool(self.members) and not self.steps
        return only_wraps and all(member.is_replaced() for member in self.members)

    def stands_in_for_torch(self) -> bool:
        """Whether steps of ours take the place of some that would draw from torch's generator."""
        return any(member.stands_in_for_torch() for member in self.members)

    # For the loader.

    def all_steps(self) -> Iterator[Step]:
        for member in self.members:
            yield from member.all_steps()
        yield from self.steps

    def all_contexts(self) -> tuple[Any, ...]:
        inner = [context for member in self.members for context in member.all_contexts()]
        return tuple({id(context): context for context in (*inner, *self.contexts)}.values())

    def uses(self, where: Where) -> bool:
        return any(step.where is where for step in self.all_steps())

    async def load(self, index: Any) -> Any:
        """One sample, without a loader."""
        ((_, (item,), steps),) = self.plan([index])
        return await run_steps(steps, item)


class Extended(Recipe):
    """Another recipe, and then more steps."""

    def __init__(self, inner: Recipe, steps: Steps) -> None:
        self.members, self.steps = [inner], steps
        self.describe = inner.describe  # type: ignore[method-assign]

    def plan(self, indices: Sequence[Any]) -> Sequence[Group]:
        groups = self.members[0].plan(indices)
        return [Group(slots, items, steps + self.steps) for slots, items, steps in groups]

    def is_plain(self) -> bool:
        return False


def largest_shares(shares: Iterable[Mapping[str, float]]) -> dict[str, float]:
    entries = (entry for each in shares for entry in each.items())
    return dict(sorted(entries, key=lambda entry: entry[1]))


def labelled_steps(steps: Sequence[Step], target_steps: Sequence[Step]) -> Steps:
    """The steps from an item `[source, label]` to `(sample, target)`."""
    sample, target = (step.on_part(0) for step in steps), (s.on_part(1) for s in target_steps)
    return *sample, *target, Step(tuple, Where.INLINE)


def as_list(indices: Sequence[Any]) -> list[Any]:
    """Indices as plain Python values, which is what users' datasets expect."""
    return indices.tolist() if hasattr(indices, "tolist") else list(indices)
