"""Where in a path or URI an archive may end, and how the names inside one are spelt."""

import os
import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote

from asyncloader.storage.schemes import scheme_of
from asyncloader.storage.uris import local_path, split

# Those after the first two are recognised only to be refused by name.
_SUFFIX = r"\.(?i:zip|tar|tar\.(?:gz|bz2|xz|zst)|tgz|7z|rar)"
_ARCHIVE_END = re.compile(rf"{_SUFFIX}(?=[/{re.escape(os.sep)}])")

may_enter_archive = _ARCHIVE_END.search
"""A quick look at the text alone: a folder may be called photos.zip too."""

is_plain_already = re.compile(r"(?:/[\w-][\w. -]*)+", re.ASCII).fullmatch
"""Whether what follows an archive's name has no query, and needs no `plain_name`."""


def has_archive_suffix(uri: str) -> bool:
    path = split(uri)[1] if scheme_of(uri) else uri
    return re.search(rf"{_SUFFIX}/?\Z", path) is not None


def as_folder(uri: str) -> str:
    """With a closing slash, so that an archive's own name stands for all that is in it."""
    root, path, query = split(uri) if scheme_of(uri) else ("", uri, "")
    return uri if path.endswith("/") else f"{root}{path}/{query}"


def splits(uri: str) -> Iterator[tuple[str, str]]:
    """Each archive that `uri` may pass through, outermost first, with the name inside it."""
    if not (scheme := scheme_of(uri)):
        path = local_path(uri)
        for suffix in _ARCHIVE_END.finditer(path):
            name = path[suffix.end() + 1 :]
            yield path[: suffix.end()], plain_name(os.path.normpath(name) if ".." in name else name)
        return
    root, path, query = split(uri)
    for suffix in _ARCHIVE_END.finditer(path):
        name = path[suffix.end() + 1 :]
        if "%" in name and not scheme.is_bucket:
            name = unquote(name, errors="surrogateescape")
        yield root + path[: suffix.end()] + query, plain_name(name)


def file_holding(path: str) -> str:
    """The local archive that `path` passes through, or else `path` itself."""
    if not may_enter_archive(path):
        return path
    return next((archive for archive, _ in splits(path) if os.path.isfile(archive)), path)


def plain_name(name: str) -> str:
    """One spelling for what Windows, macOS and `tar .` write. A folder's closing slash stays."""
    if not name.isascii():
        name = unicodedata.normalize("NFC", name)
    if "\\" in name or "./" in name or "//" in name or name[:1] == "/" or name == ".":
        parts = name.replace("\\", "/").split("/")
        kept = [part for part in parts if part not in ("", ".")]
        return "/".join([*kept, ""] if kept and parts[-1] in ("", ".") else kept)
    return name
