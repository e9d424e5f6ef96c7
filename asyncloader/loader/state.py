"""The saved form of a loader's position."""

import copy
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from asyncloader.loader.position import Position

VERSION = 1


@dataclass(frozen=True)
class State:
    dataset: str
    sampler: str
    seed: int
    order_seed: int
    in_order: bool
    position: Position
    inexact: str | None = None
    """Why no loader can go on from it exactly, if none can."""

    def to_dict(self) -> dict[str, Any]:
        try:
            json.dumps(self.position.mark)
        except (TypeError, ValueError) as error:
            reason = f"the sampler's or stream's state_dict() must be JSON-safe: {error}"
            position = replace(self.position, mark=None)
            return replace(self, position=position, inexact=reason).to_dict()
        state = {"version": VERSION, **asdict(self)}
        if self.inexact is None:
            del state["inexact"]
        return state

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "State":
        if not isinstance(saved, Mapping) or "version" not in saved:
            raise ValueError("this is not a state from asyncloader's DataLoader.state_dict()")
        if saved["version"] != VERSION:
            raise ValueError(
                f"the state has version {saved['version']!r}, but this release reads {VERSION}"
            )
        _check(saved, _SCHEMA, "state")
        names = (key.removesuffix("?") for key in _SCHEMA)
        fields = copy.deepcopy({name: saved[name] for name in names if name in saved})
        position = Position(**{name: fields["position"][name] for name in _SCHEMA["position"]})
        if not _is_consistent(position):
            raise ValueError("the state is damaged: its position contradicts itself")
        fields["position"] = position
        return cls(**fields)


def _is_consistent(position: Position) -> bool:
    if position.pending != sorted({n for n in position.pending if n < position.next}):
        return False
    # Over a filter, a mark counts the batches of raw records, of which there are more.
    mark = position.mark or {"skip_to": 0}
    return "skip_to" in mark or mark["start"]["number"] <= position.next


_COUNT = range(1 << 62)
_RANKS = range(1, 1 << 20)

_MARK = {
    "start": {"number": _COUNT, "position": _COUNT, "seen": _COUNT},
    "check?": [_COUNT],
    "skip_to?": _COUNT,
    "kept?": _COUNT,
    "end?": _COUNT,
}
_SCHEMA: dict[str, Any] = {
    "dataset": str,
    "sampler": str,
    "seed": int,
    "order_seed": int,
    "in_order": bool,
    "inexact?": str,
    "position": {
        "epoch": _COUNT,
        "next": _COUNT,
        "pending": [_COUNT],
        "mark": (None, _MARK),
        "layout": {
            "batch_size": (None, _COUNT[1:]),
            "drop_last": bool,
            "rank?": _COUNT,
            "ranks?": _RANKS,
            "start?": _COUNT,
            "lanes?": _RANKS,
        },
        "failures_in_a_row": _COUNT,
        "good_samples": _COUNT,
        "following": (None, _COUNT),
    },
}


def _check(value: Any, schema: Any, where: str) -> None:
    if isinstance(schema, tuple):
        if value is not None:
            _check(value, schema[1], where)
    elif isinstance(schema, dict) and isinstance(value, Mapping):
        for key, member in schema.items():
            name = key.removesuffix("?")
            if name in value:
                _check(value[name], member, f"{where}[{name!r}]")
            elif name == key:
                raise ValueError(f"the state is damaged: {where}[{name!r}] is missing")
    elif isinstance(schema, list) and isinstance(value, list):
        for member in value:
            _check(member, schema[0], where)
    elif not _fits(value, schema):
        raise ValueError(f"the state is damaged: {where} is {value!r:.80}")


def _fits(value: Any, schema: Any) -> bool:
    return (
        type(value) is int and value in schema if type(schema) is range else type(value) is schema
    )
