"""Recipes that hand each sample to one or more other recipes."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from asyncloader.datasets.recipe import Recipe, as_list

Part = tuple[Recipe, Any, bool]
"""A member, its item, and whether that must be read."""


class Combined(Recipe):
    """Runs its members' steps where they would run alone."""

    def __init__(self, members: Sequence[Recipe]) -> None:
        self.members = members
        self.on_caller_loop = any(member.on_caller_loop for member in members)
        self.decodes = any(member.decodes for member in members)
        self.may_block = any(member.may_block for member in members)
        self.contexts = tuple({id(c): c for m in members for c in m.contexts}.values())
        # Each sync dataset keeps to its own thread. If one thread does all the real work, the
        # whole recipe runs there, which saves a hand-over for each sample.
        lanes = {m.lane for m in members if m.decodes and not m.is_light(1)}
        self.lane = lanes.pop() if len(lanes) == 1 else None

    def width(self) -> int:
        return max(member.width() for member in self.members)

    def fingerprint(self) -> str:
        return "+".join(member.fingerprint() for member in self.members)

    def locate_parts(self, member: Recipe, indices: Sequence[Any]) -> list[Part]:
        items = member.locate(indices)
        must_read = member.must_read(items) or self._has_own_lane(member)
        return [(member, item, must_read) for item in items]

    async def read_part(self, part: Part) -> Part:
        member, item, must_read = part
        if must_read and member.must_read([item]):
            item = await member.read(item)
        if self._has_own_lane(member):
            return _DONE, await member.pool().run(member.decode, item), False
        return member, item, False

    def decode_part(self, part: Part) -> Any:
        member, raw, _ = part
        return member.decode(raw) if member.decodes else raw

    def _has_own_lane(self, member: Recipe) -> bool:
        return member.lane is not None and self.lane is None


_DONE = Recipe()


class OneOf(Combined):
    """Each sample comes from one member."""

    @abstractmethod
    def route(self, index: Any) -> tuple[int, Any]:
        """The member's number, and the index within it."""

    def locate(self, indices: Sequence[Any]) -> Sequence[Any]:
        routes = list(map(self.route, as_list(indices)))
        wanted: dict[int, list[Any]] = {}
        for number, index in routes:
            wanted.setdefault(number, []).append(index)
        parts = {n: iter(self.locate_parts(self.members[n], inner)) for n, inner in wanted.items()}
        return [next(parts[number]) for number, _ in routes]

    def must_read(self, items: Sequence[Any]) -> bool:
        return any(must_read for _, _, must_read in items)

    async def read(self, item: Any) -> Any:
        part = await self.read_part(item)
        return part if self.decodes else part[1]

    def decode(self, raw: Any) -> Any:
        return self.decode_part(raw)

    def is_light(self, count: int) -> bool:
        return all(member.is_light(count) for member in self.members)

    def describe(self, index: Any) -> str:
        number, inner = self.route(index)
        return ", ".join(
            filter(None, [f"in member {number}", self.members[number].describe(inner)])
        )
