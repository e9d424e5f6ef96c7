"""Errors on their way back from a worker: they arrive as themselves, picklable or not."""

import contextlib
import reprlib
import traceback
from typing import Any, cast

from asyncloader.workers.pickling import pack_reply, unpack_reply

_MOST_CAUSES = 8


class WorkerTraceback(Exception):
    """The text of a traceback in a worker. It stands last among the error's causes."""


def picklable_error(error: BaseException, worker: int) -> BaseException:
    """A stand-in that unpickles as `error`, with its notes, its causes and its traceback's text."""
    chain = [error]
    while chain[-1].__cause__ is not None and len(chain) < _MOST_CAUSES:
        chain.append(chain[-1].__cause__)
    stand_in: Any = None
    if error.__traceback__:
        text = "".join(traceback.format_exception(error)).rstrip()
        stand_in = WorkerTraceback(f"in worker {worker}:\n{text}")
    for link in reversed(chain):
        stand_in = _Call(_with_origin, _core(link), getattr(link, "__notes__", None), stand_in)
    return cast(BaseException, stand_in)


class _Call:
    """Unpickles as `function(*args)`."""

    def __init__(self, function: Any, *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> Any:
        return self._call


def _core(error: BaseException) -> Any:
    """The first form of the error that survives the trip with its type and its message."""
    kind, message = type(error), _message(error)
    names = *vars(error), *(("errno", "strerror") if isinstance(error, OSError) else ())
    fields = {name: _or_text(getattr(error, name)) for name in names}
    forms = (
        error,
        _Call(_without_init, kind, tuple(map(_or_text, error.args)), fields),
        _Call(_without_init, kind, (message,), fields),
    )
    copies = list(map(_after_trip, forms))
    for form, copy in zip(forms, copies, strict=True):
        if type(copy) is kind and _message(copy) == message:
            return form
    if type(copies[1]) is kind:
        return forms[1]
    return RuntimeError(f"{kind.__qualname__}: {message}")


def _message(error: BaseException) -> str | None:
    with contextlib.suppress(Exception):
        return str(error)
    return None


def _after_trip(value: Any) -> Any:
    with contextlib.suppress(Exception):
        return unpack_reply(pack_reply(value))
    return None


def _or_text(value: Any) -> Any:
    return value if value is None or _after_trip(value) is not None else reprlib.repr(value)


def _without_init(kind: type[BaseException], args: Any, fields: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind, *args)
    for name, value in {"args": args, **fields}.items():
        if value is not None or not hasattr(error, name):
            object.__setattr__(error, name, value)
    return error


def _with_origin(error: BaseException, notes: Any, cause: Any) -> BaseException:
    # Through `object`, as the error may be a frozen dataclass.
    if notes:
        object.__setattr__(error, "__notes__", notes)
    if cause is not None:
        object.__setattr__(error, "__cause__", cause)
    return error
