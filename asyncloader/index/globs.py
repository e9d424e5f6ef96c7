"""The files that the names of tables or shards stand for."""

import fnmatch
import functools
import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import unquote

from asyncloader.index.source import absolute
from asyncloader.runtime.loop import run_blocking
from asyncloader.storage import Reader, is_remote, redact
from asyncloader.storage.archives.paths import file_holding, may_enter_archive
from asyncloader.storage.uris import Location, is_bucket, join, local_path, root_of, split

_WILDCARD = re.compile(r"[*?[]")


def expand_globs(locations: Iterable[Location], reader: Reader) -> list[str]:
    """Each file as it is, and what each pattern matches, sorted.

    A web server cannot be listed, so a URL is a pattern only inside an archive.
    """

    @functools.cache  # braces make many patterns for one folder
    def listing(folder: str, recursive: bool) -> list[str]:
        return run_blocking(reader.list(folder, recursive=recursive))

    uris: list[str] = []
    for location in locations:
        name = local_path(location)
        if not _is_pattern(name, reader):
            found = [name]
        elif is_remote(name) or _is_in_archive(name):
            found = _in_listing(absolute(name), listing)
        else:
            paths = glob.glob(os.path.expanduser(name), recursive=True)
            found = list(filter(os.path.isfile, paths))
        if not found:
            raise FileNotFoundError(f"no file matches {redact(name)}")
        uris += sorted(map(absolute, found))
    return uris


def _is_pattern(name: str, reader: Reader) -> bool:
    """A file's own name may hold a wildcard, and then stands for that file."""
    if not _WILDCARD.search(name):
        return False
    if not (is_remote(name) or _is_in_archive(name)):
        return not os.path.exists(absolute(name))
    if not _first_wildcard(absolute(name)):
        return False
    if "*" in (split(name)[1] if is_remote(name) else name):
        return True
    try:
        run_blocking(reader.stat(absolute(name)))
    except FileNotFoundError:
        return True
    return False


def _is_in_archive(path: str) -> bool:
    return file_holding(absolute(path)) != absolute(path)


def _first_wildcard(uri: str) -> re.Match[str] | None:
    """Not in a password or a query, nor in the name of an archive that cannot be looked for."""
    if is_remote(uri) and not is_bucket(uri):
        root, path, _ = split(uri)
        archive = may_enter_archive(path)
        return archive and _WILDCARD.search(root + path, len(root) + archive.end())
    return _WILDCARD.search(
        uri, root_of(uri).rfind("@") + 1 if is_remote(uri) else len(file_holding(uri))
    )


def _in_listing(uri: str, listing: Callable[[str, bool], list[str]]) -> list[str]:
    wildcard = _first_wildcard(uri)
    assert wildcard
    folder = uri[: uri.replace(os.sep, "/").rindex("/", 0, wildcard.start()) + 1]
    if is_remote(uri) and not is_bucket(uri):
        query = split(uri)[2]
        pattern = unquote(uri.removeprefix(folder).removesuffix(query)).split("/")
        keys = listing(folder + query, True)
        return [join(folder + query, key) for key in keys if _matches(key.split("/"), pattern)]
    pattern = uri.removeprefix(folder).split("/")
    keys = listing(folder, len(pattern) > 1 or pattern == ["**"])
    return [folder + key for key in keys if _matches(key.split("/"), pattern)]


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
