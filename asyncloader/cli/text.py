"""Showing users' text, which may hold anything, so that it can only be read and never obeyed."""

from collections.abc import Callable


def printable(text: object, can_show: Callable[[str], bool] | None = None) -> str:
    """`text` on one line, with an escape for each control code or otherwise invisible character."""
    text = str(text)
    if text.isprintable() and can_show is None:
        return text
    return "".join(
        character
        if character.isprintable() and (can_show is None or can_show(character))
        else character.encode("unicode_escape").decode()
        for character in text
    )


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def explain(error: BaseException) -> str:
    """An error's message and notes, as one line."""
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror and error.filename:
        message = f"{error.filename}: {error.strerror}"
    return printable("; ".join([message, *getattr(error, "__notes__", ())]))
