"""The names that a function's bytecode reads on the way to its result."""

import dis
import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

Name = tuple[str, ...]
"""Where it is looked up ("global", "local" or "module"), a name, and then attributes."""

_RETURNS = ("RETURN_VALUE", "RETURN_CONST")
_STORES = ("STORE_FAST", "STORE_DEREF")
_ENDS_STATEMENT = ("STORE_", "POP_TOP", *_RETURNS)
_NEVER_FALLS_THROUGH = ("JUMP_FORWARD", "JUMP_BACKWARD", "RAISE_VARARGS", "RERAISE", *_RETURNS)
_JUMPS = frozenset(dis.hasjrel)


@dataclass
class _Statement:
    names: list[Name] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)
    assigns: str | None = None


@functools.lru_cache(4096)
def names_in(code: CodeType) -> tuple[Name, ...]:
    """Also those in the functions inside it, but not those that only serve a failure or a sleep."""
    statements = _without_sleeps(_statements(_outside_handlers(code)))
    return tuple(dict.fromkeys(name for statement in statements for name in statement.names))


def _outside_handlers(code: CodeType) -> list[dis.Instruction]:
    """The instructions that can run if nothing raises."""
    instructions = list(dis.get_instructions(code))
    places = {instruction.offset: place for place, instruction in enumerate(instructions)}
    # An `async for` ends by an exception too.
    waiting = [0, *(places[i.offset] for i in instructions if i.opname == "END_ASYNC_FOR")]
    reached = set()
    while waiting:
        if (place := waiting.pop()) in reached or place == len(instructions):
            continue
        reached.add(place)
        instruction = instructions[place]
        if instruction.opcode in _JUMPS:
            waiting.append(places[instruction.argval])
        if not instruction.opname.startswith(_NEVER_FALLS_THROUGH):
            waiting.append(place + 1)
    return [instructions[place] for place in sorted(reached)]


def _statements(instructions: Iterable[dis.Instruction]) -> list[_Statement]:
    """A condition counts as a part of the statement that follows it."""
    statements = [statement := _Statement()]
    imported: dict[str, Name] = {}
    module: Name = ()
    name: Name = ()
    previous: Any = None
    for instruction in instructions:
        operation, argument = instruction.opname, instruction.argval
        if operation == "EXTENDED_ARG":
            continue
        if operation in ("LOAD_ATTR", "LOAD_METHOD") and name:
            name += (argument,)
            continue
        variables = argument if type(argument) is tuple else (argument,)  # some take two
        statement.names += [name] if name else []
        if operation.startswith(_STORES):
            statement.assigns = variables[0]
            if name[:1] == ("module",):
                imported[variables[0]] = name
        if operation.startswith(_ENDS_STATEMENT):
            statements.append(statement := _Statement())
        if operation == "IMPORT_NAME":  # without a list of names, it gives the top package
            name = module = "module", argument if previous else argument.partition(".")[0]
        elif operation == "IMPORT_FROM":
            name = (*module, argument)
        elif operation == "LOAD_GLOBAL":
            name = "global", argument
        elif "LOAD_FAST" in operation or operation == "LOAD_DEREF":
            name = imported.get(variables[-1], ("local", variables[-1]))
            statement.reads.update(variables[operation.startswith(_STORES) :])
        else:
            name = ()
            statement.names += names_in(argument) if type(argument) is CodeType else ()
        previous = argument
    return statements


def _without_sleeps(statements: list[_Statement]) -> list[_Statement]:
    """Leaves out those that sleep, and those that work out for how long."""
    delays: set[str] = set()

    def serves_sleep(statement: _Statement) -> bool:
        sleeps = any(name[-1].endswith("sleep") for name in statement.names)
        return sleeps or statement.assigns in delays

    while more := {name for s in statements if serves_sleep(s) for name in s.reads} - delays:
        delays |= more
    return [statement for statement in statements if not serves_sleep(statement)]
