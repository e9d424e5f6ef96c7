"""A stream, pass after pass."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.composite import Composite, open_cursor
from asyncloader.datasets.streams.cursor import Cursor, Needed, Saved, reduced, saved_count
from asyncloader.datasets.streams.plan import StreamPlan
from asyncloader.datasets.streams.source import Pass
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.tasks import TaskHost


def repeated(plan: StreamPlan, times: int | None) -> StreamPlan:
    """The shuffle goes inside, so that passes do not blend. The share and steps stay outside."""
    outer = Repeated(replace(plan, rank=0, world_size=1, steps=()), times).plan()
    return replace(outer, rank=plan.rank, world_size=plan.world_size, steps=plan.steps)


def passes_done(state: Saved) -> int:
    """From the state of a repeated stream's `Progress`."""
    return saved_count(state["cursor"], "pass")


class Repeated(Composite):
    def __init__(self, member: StreamPlan, times: int | None) -> None:
        super().__init__([member])
        self.member, self.times = member, times

    def outline(self, name: Callable[[Any], str]) -> str:
        return f"{self.member.outline(name)}.repeat({self.times or ''})"

    def cursor(self, this_pass: Pass, saved: Saved) -> Cursor:
        return _RepeatCursor(self, this_pass, saved)

    def _length(self, rank: int, world_size: int) -> int:
        if self.times is None:
            raise TypeError("a stream that repeats without end has no length")
        return self.times * self.member.shard(rank, world_size).length()

    def _shuffled_inside(self, buffer_size: int) -> "Repeated":
        return Repeated(self.member.shuffle(buffer_size), self.times)

    def _recipe(self, fused: bool) -> Recipe:
        return self.member.recipe(fused)


class _RepeatCursor(Cursor):
    def __init__(self, source: Repeated, this_pass: Pass, saved: Saved) -> None:
        self._plan = source.member.shard(this_pass.rank, this_pass.world_size)
        self._times, self._pass = source.times, this_pass
        self._number = saved_count(saved, "pass")
        self._given = saved_count(saved, "given")
        self._given_before = saved_count(saved, "given_before")
        self._inner = self._open(saved.get("inner", {}))

    async def take(self, count: int, host: TaskHost | None, needed: Needed) -> list[Any]:
        records: list[Any] = []
        while True:
            more = await self._inner.take(count - len(records), host, reduced(needed, len(records)))
            records += more
            self._given += len(more)
            if len(records) == count or not self._next_pass():
                return records

    def state_dict(self) -> dict[str, Any]:
        counts = {"pass": self._number, "given": self._given, "given_before": self._given_before}
        return counts | {"inner": self._inner.state_dict()}

    async def release(self) -> None:
        await self._inner.release()

    def _next_pass(self) -> bool:
        # The first may be empty: a source with a state can be near its end from the last epoch.
        if self._number and self._given == self._given_before:
            if self._given:
                raise ValueError(
                    f"{type(self._plan.source).__name__} cannot be repeated, as it gave nothing "
                    "when it was started again; its __iter__ or __aiter__ must start over"
                )
            return False
        if self._times is not None and self._number + 1 >= self._times:
            return False
        self._number, self._given_before = self._number + 1, self._given
        self._inner = self._open({})
        return True

    def _open(self, saved: Saved) -> Cursor:
        number, epoch = self._number, self._pass.epoch
        if epoch is not None:  # each pass of each epoch gets its own, the same on every rank
            diagonal = (epoch + number) * (epoch + number + 1) // 2
            epoch = epoch * self._times + number if self._times else diagonal + number
        seed = derive_seed("repeat", self._pass.seed, number)
        return open_cursor(self._plan, self._pass._replace(seed=seed, epoch=epoch), saved)
