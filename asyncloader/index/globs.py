"""The files that a table's name stands for."""

import fnmatch
import glob
import os
import re
from collections.abc import Sequence

from asyncloader.index.source import absolute
from asyncloader.runtime.loop import run_blocking
from asyncloader.storage import Reader, is_remote, redact
from asyncloader.storage.uris import Location, is_bucket

_WILDCARD = re.compile(r"[*?[]")


def expand_glob(location: Location, reader: Reader) -> list[str]:
    """A file as it is, or what a pattern matches, in sorted order. A URL is never a pattern."""
    name = os.fspath(location)
    wildcard = _WILDCARD.search(name)
    if wildcard and is_bucket(name) and ("*" in name or "?" in name):
        folder = name[: name.rindex("/", 0, wildcard.start()) + 1]
        pattern, listing = name.removeprefix(folder).split("/"), run_blocking(reader.list(folder))
        found = [folder + key for key in listing if _matches(key.split("/"), pattern)]
    elif wildcard and not is_remote(name) and not os.path.exists(absolute(name)):
        found = list(filter(os.path.isfile, glob.glob(os.path.expanduser(name), recursive=True)))
    else:
        found = [name]
    if not found:
        raise FileNotFoundError(f"no file matches {redact(name)}")
    return sorted(map(absolute, found))


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """As `glob` would have it: `*` stays within one folder and passes over hidden names."""
    if not parts or not pattern:
        return not parts and not pattern
    visible = not parts[0].startswith(".") or pattern[0].startswith(".")
    if pattern[0] == "**":
        deeper = visible and (len(parts) == len(pattern) == 1 or _matches(parts[1:], pattern))
        return deeper or _matches(parts, pattern[1:])
    alike = visible and fnmatch.fnmatchcase(parts[0], pattern[0])
    return alike and _matches(parts[1:], pattern[1:])
