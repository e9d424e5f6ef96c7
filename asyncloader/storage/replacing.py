"""Writing a local file whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(target: Path, draft: Path | None = None) -> Iterator[Path]:
    """A path to write to, which becomes `target` if the block ends without an error.

    By default it is a new hidden name beside `target`, with the same suffix. A caller that holds
    a lock can pass a fixed `draft`, so that what a killed process left there is cleared away.
    """
    draft = draft or target.with_name(f".{secrets.token_hex(8)}{target.suffix}")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
