"""Notes on other people's errors."""

import contextlib


def add_note(error: BaseException, note: str) -> BaseException:
    with contextlib.suppress(Exception):  # a note must never take the error's place
        # `error.add_note` fails on a frozen dataclass.
        vars(error).setdefault("__notes__", []).append(note)
    return error
