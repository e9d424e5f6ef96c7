"""Choosing the file that a result is written to, which is never part of the input."""

import os
from collections.abc import Sequence
from pathlib import Path

from asyncloader.cli.shards import Shards
from asyncloader.cli.source import Source
from asyncloader.storage import is_remote, redact


def checked_target(
    path: str, suffixes: Sequence[str], source: Source | Shards, force: bool
) -> Path:
    """Refuse a bad choice of output now, rather than after an hour of reading."""
    if is_remote(path):
        raise ValueError(f"the output must be a local file, not {redact(path)}")
    target = Path(path)
    if target.suffix.lower() not in suffixes:
        raise ValueError(f"the output's name must end in {' or '.join(suffixes)}, not {path}")
    if target.exists():
        if source.includes(target):
            raise ValueError(f"{path} is part of the input; choose another name")
        if not target.is_file():
            raise ValueError(f"{path} exists and is not a file; choose another name")
        if not force:
            raise ValueError(f"{path} exists; choose another name, or replace it with --force")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"cannot write {path}: the folder {target.parent} is read-only")
    return target
