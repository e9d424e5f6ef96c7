"""Validators: the request headers that ask whether a file is still what it was."""


def is_strong(validator: str) -> bool:
    """Whether a file that matches has the very same bytes as before, so its parts can be joined."""
    return not validator.startswith("If-None-Match: W/")


def is_strong_etag(validator: str) -> bool:
    """Whether it also tells two users' files at one URL apart. Those may well share a date."""
    return validator.startswith("If-None-Match: ") and is_strong(validator)
