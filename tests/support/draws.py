"""Fixed random numbers for code that runs outside a loader."""

import contextlib

from asyncloader.runtime.sample import Cursor, Scope, current_cursor


@contextlib.contextmanager
def as_sample(position):
    """Inside, `get_rng()` draws what it would for the sample at `position`."""
    token = current_cursor.set(Cursor(Scope(0, [position])))
    try:
        yield
    finally:
        current_cursor.reset(token)
