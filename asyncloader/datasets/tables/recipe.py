"""The recipe of every table: read a sample's files, decode each, and put the values together."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import CoroutineType
from typing import Any, Self

from asyncloader.datasets.recipe import Group, Recipe, Steps, largest_shares
from asyncloader.datasets.tables.contents import Contents
from asyncloader.datasets.tables.files import Files
from asyncloader.index import Rows
from asyncloader.index.index import checked_rows
from asyncloader.runtime.awaitables import Unawaited
from asyncloader.runtime.notes import add_note
from asyncloader.runtime.steps import Step, Where, read_together
from asyncloader.storage import Reader
from asyncloader.storage.cache import CachedReader


@dataclass(frozen=True)
class Part:
    """How one field is loaded: `take` gives items, a read may follow, and then `steps`."""

    take: Callable[[Rows], Sequence[Any]]
    steps: Steps = ()
    read_local: Callable[[Any], Any] | None = None
    """None if `steps` can start from the item."""
    read: Callable[[Any], Awaitable[Any]] | None = None
    """Takes the place of `read_local` for a batch in which any field must overlap its reads."""
    must_overlap: Callable[[Sequence[Any]], bool] | None = None
    read_many: Callable[[list[Any]], list[Any]] | None = None
    """The `for_many` of `read_local`."""

    @classmethod
    def reading(cls, files: Files) -> Self:
        return cls(
            files.locate, (), files.read_local, files.read, files.must_overlap, files.read_many
        )

    def then(self, *steps: Step) -> Self:
        return replace(self, steps=(*self.steps, *steps))

    def named(self, key: Any) -> Self:
        """The same, with errors that say which field they come from."""
        note = note_for(key)
        return replace(
            self,
            steps=tuple(_noting_step(step, note) for step in self.steps),
            read_local=self.read_local and _noting(self.read_local, note),
            read=self.read and _noting(self.read, note),
        )


class TableRecipe(Recipe):
    """A list with each part's value goes through `finish`. Without that, the only part is bare."""

    def __init__(
        self, contents: Contents, reader: Reader, parts: Sequence[Part], finish: Steps = ()
    ) -> None:
        self._contents, self._reader, self._parts = contents, reader, parts
        self._is_bare = not finish
        self._reads = {number: part.read for number, part in enumerate(parts) if part.read}

        def placed(number: int, *steps: Step) -> list[Step]:
            return [step if self._is_bare else step.on_part(number) for step in steps]

        local: list[Step] = []
        later: list[Step] = []
        for number, part in enumerate(parts):
            own = placed(number, *part.steps)
            if part.read_local:
                local += placed(number, Step(part.read_local, Where.CPU, for_many=part.read_many))
            local += own
            later += own
        overlapped = [Step(self._read_all, Where.IO_LOOP)]
        if len(self._reads) == 1:
            ((number, read),) = self._reads.items()
            overlapped = placed(number, Step(read, Where.IO_LOOP))
        self.steps = (*_joined(local), *finish)
        self._overlapped = (*overlapped, *_joined(later), *finish)
        if isinstance(reader, CachedReader):
            reader.store.start_epoch()

    def plan(self, indices: Sequence[Any]) -> Sequence[Group]:
        rows, steps, columns = checked_rows(indices, self._contents.size), self.steps, []
        for part in self._parts:
            columns.append(part.take(rows))
            if part.must_overlap and part.must_overlap(columns[-1]):
                steps = self._overlapped
        items = columns[0] if self._is_bare else list(map(list, zip(*columns, strict=True)))
        return [Group(range(len(items)), items, steps)]

    def concurrency(self) -> int:
        return max(self._reader.concurrency() // max(len(self._reads), 1), 1)

    def host_shares(self) -> Mapping[str, float]:
        return largest_shares(files.host_shares for files in self._contents.files.values())

    def describe(self, index: Any) -> str:
        try:
            return self._contents.describe(index)
        except (IndexError, TypeError):
            return ""

    def fingerprint(self) -> str:
        return self._contents.fingerprint()

    async def _read_all(self, values: list[Any]) -> list[Any]:
        reads = self._reads
        found = await read_together(lambda number: reads[number](values[number]), list(reads))
        for number, content in zip(reads, found, strict=True):
            values[number] = content
        return values


def _joined(steps: Sequence[Step]) -> list[Step]:
    """A field's neighbouring steps of ours as one, since each step shows in a thumbnail's time."""
    joined: list[Step] = []
    for step in steps:
        pair = (*joined[-1:], step)
        are_ours = all(one.where is Where.CPU and not (one.foreign or one.for_many) for one in pair)
        if joined and are_ours and joined[-1].part == step.part:
            step = replace(step, function=_chained(joined.pop().function, step.function))
        joined.append(step)
    return joined


def _chained(first: Callable[[Any], Any], second: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: second(first(value))


def note_for(key: Any) -> str:
    return f"in the field {key!r}"


def _noting_step(step: Step, note: str) -> Step:
    # The loader remembers by its owner whether a user's code draws random numbers.
    owner = getattr(step.function, "__self__", step.function) if step.owner is None else step.owner
    return replace(step, function=_noting(step.function, note), owner=owner)


def _noting(function: Callable[[Any], Any], note: str) -> Callable[[Any], Any]:
    async def finish(pending: Unawaited) -> Any:
        try:
            return await pending.awaitable
        except Exception as error:
            add_note(error, note)
            raise

    def call(value: Any) -> Any:
        try:
            result = function(value)
        except Exception as error:
            add_note(error, note)
            raise
        return finish(Unawaited(result)) if type(result) is CoroutineType else result

    return call
