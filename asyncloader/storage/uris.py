"""Paths, URLs and bucket URIs as text.

In a URL, `%`, `?` and `#` are syntax. In a path or a bucket's key they are part of the name.
"""

import contextlib
import os
import posixpath
import re
from urllib.parse import quote, unquote

from asyncloader.storage.schemes import FSSPEC, REMOTE_SCHEME, SCHEMES, scheme_of

Location = str | os.PathLike[str]

_HUB_REPOSITORY = r"(?:(?-i:datasets|models|spaces)/)?[^/]*/[^/@]*"
_HUB_REVISION = r"@(?:(?-i:refs/convert|refs/pr)/)?[^/]*"
_ROOT = re.compile(
    rf"https?://[^/?#]*|hf://{_HUB_REPOSITORY}(?:{_HUB_REVISION})?|{REMOTE_SCHEME.pattern}[^/]*",
    re.IGNORECASE | re.ASCII,
)
_FILE_URI = re.compile(r"file://([^/]*)(.*)", re.IGNORECASE | re.DOTALL)
_DRIVE = re.compile(r"/?([A-Za-z]:.*)", re.DOTALL)
_URL_SUFFIX = re.compile(r"[?#].*", re.DOTALL)
_PLAIN_NAME = re.compile(r"(?:[\w~-][\w.~-]*/)*[\w~-][\w.~-]*", re.ASCII)
# Up to where a host begins, also after stray text or once pathlib has changed its slashes.
_SCHEME = re.compile(rf"(?:{'|'.join(SCHEMES)}):(?:/(?!/)|\\)|.*?://", re.DOTALL)
# The first branch catches a password with an unescaped slash, which looks like a bad port.
_USERINFO = re.compile(r"[^/?#:\[@]*:(?!\d*(?:[/?#]|$))[^/?#@]*[/?#].*@|[^/?#]*@")


def is_remote(uri: Location) -> bool:
    return scheme_of(os.fspath(uri)) is not None


def is_bucket(uri: str) -> bool:
    scheme = scheme_of(uri)
    return scheme is not None and scheme.is_bucket


def resembles_uri(path: str) -> bool:
    return _SCHEME.match(path) is not None


def local_path(location: Location) -> str:
    """The path that a file:// URI names. Anything else stays as it is."""
    name = os.fspath(location)
    if not (uri := _FILE_URI.fullmatch(name)):
        return name
    host, path = uri[1], unquote(uri[2], errors="surrogateescape")
    host = "" if host.lower() == "localhost" else host
    if os.name == "nt":
        drive = _DRIVE.fullmatch(host + path)
        return drive[1] if drive else f"//{host}{path}" if host else path
    if host or not path:
        raise ValueError(
            f"{redact(name)} is not a file on this machine: "
            "file:// must be followed by an absolute path, as in file:///data/a.jpg"
        )
    return path


def root_of(uri: str) -> str:
    """The scheme and the host, bucket or repository, as written; empty for a local path."""
    match = _ROOT.match(uri)
    return match[0] if match else ""


def redact(uri: Location) -> str:
    """`uri` without the parts that may be secret: user, password, query and fragment."""
    uri = os.fspath(uri)
    if not (scheme := _SCHEME.match(uri)):
        return uri
    if userinfo := _USERINFO.match(uri, scheme.end()):
        uri = scheme[0] + uri[userinfo.end() :]
    has_no_query = is_bucket(uri) and scheme_of(uri) is not FSSPEC
    return uri if has_no_query else _URL_SUFFIX.sub("?...", uri)


def join(base: Location, name: str) -> str:
    """The file called `name` in a folder or under a URI, whose query is kept.

    A `name` that is itself remote stays as it is. A remote `base` never gives a local path.
    """
    base = os.fspath(base)
    if is_remote(name):
        return name
    if not is_remote(base):
        folder = local_path(base)
        with contextlib.suppress(ValueError):  # reading it raises, for its sample alone
            return os.path.join(folder, local_path(name))
        return name
    root, path, suffix = split(base)
    if _PLAIN_NAME.fullmatch(name):
        return f"{root}{path.rstrip('/')}/{name}{suffix}"
    if not is_bucket(base):
        name = quote(name, errors="surrogateescape")
    path = f"{path.rstrip('/')}/{name.lstrip('/')}"
    if "/./" in path or "/../" in path:
        path = posixpath.normpath(path)
    return f"{root}{path}{suffix}"


def parent(uri: Location) -> str:
    """The folder that holds `uri`. A URL's query is kept."""
    uri = os.fspath(uri)
    if not is_remote(uri):
        return os.path.dirname(local_path(uri))
    root, path, suffix = split(uri)
    return f"{root}{path.rpartition('/')[0]}{suffix}"


def split(uri: str) -> tuple[str, str, str]:
    """A remote URI's scheme and host, its path, and its query with any fragment."""
    root = root_of(uri)
    suffix = None if is_bucket(uri) else _URL_SUFFIX.search(uri)
    end = suffix.start() if suffix else len(uri)
    return root, uri[len(root) : end], uri[end:]
