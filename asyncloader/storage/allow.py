"""`allow=`: what may be read when the URI comes from someone who is not trusted.

Whatever is not understood here is refused, so a new scheme is closed until it is listed below.
"""

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NamedTuple, Self
from urllib.parse import unquote

from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.errors import NotAllowedError
from asyncloader.storage.uris import Location, local_path, redact

_WEB_PORTS = {"http": 80, "https": 443}
_SCHEMES = (*_WEB_PORTS, "s3", "gs", "az", "hf")
"""Those whose every request goes through `Host.before_request`, redirects included."""

_LONGEST_URI = 1 << 15
_MOST_ENCODINGS = 4
# Narrower than any URL parser, so that libcurl cannot find another host in the same text.
_URL = re.compile(
    r"(?:[\w.~%!$&'()*+,;=:-]*@)?(?P<host>[^/?#:@\[\]]+|\[[\da-fA-F:.]+\])(?::(?P<port>\d{1,5}))?"
    r"(?P<path>/[^?#]*)?(?:[?#].*)?",
    re.ASCII | re.DOTALL,
)
_HOST = re.compile(r"[\w.-]+|\[[\da-f:.]+\]", re.ASCII)
# Some servers take a backslash for a slash, or drop spaces, dots or ";x" from the end of a name.
_LEADS_UP = re.compile(r"(?:^|[/\\])\.\.[. ]*(?:$|[/\\;?#])|[\x00-\x1f]")


class Place(NamedTuple):
    """A URI, taken apart. Without a host, it stands for its whole scheme."""

    scheme: str
    host: str = ""
    port: int | None = None
    names: tuple[str, ...] = ()

    def holds(self, other: "Place") -> bool:
        if self.scheme != other.scheme:
            return False
        # Going up leaves a folder. At a cloud's endpoint, a bucket is a folder too.
        if (self.names or self.scheme not in _WEB_PORTS) and _leads_up("/".join(other.names)):
            return False
        return not self.host or self == other._replace(names=other.names[: len(self.names)])


@dataclass(frozen=True, slots=True)
class Allowed:
    places: tuple[Place, ...]
    folders: tuple[str, ...]
    private: bool | None
    """Whether a web server may have a private address; None for only the hosts that are named."""

    @classmethod
    def parse(cls, allow: Location | Iterable[Location], private: bool | None) -> Self:
        if not isinstance(private, bool | None):
            raise TypeError(f"allow_private must be True, False or None, not {private!r}")
        entries = [allow] if isinstance(allow, str | os.PathLike) else allow
        parsed = [_parse_entry(entry) for entry in entries]
        places = tuple(each for each in parsed if isinstance(each, Place))
        return cls(places, tuple(each for each in parsed if isinstance(each, str)), private)

    @property
    def has_any_web_server(self) -> bool:
        return any(place.scheme in _WEB_PORTS and not place.host for place in self.places)

    def with_any_web_server(self) -> Self:
        return replace(self, places=(*self.places, *map(Place, _WEB_PORTS)))

    async def checked(self, uri: str) -> str:
        """What to read for `uri`: itself, or a local file's real path."""
        if len(uri) > _LONGEST_URI:
            raise NotAllowedError(f"a URI may have {_LONGEST_URI:,} characters, not {len(uri):,}")
        with contextlib.suppress(ValueError):  # file:// on another machine is refused below
            uri = local_path(uri)
        if "://" not in uri and self.folders:
            return await blocking_pool.run(self._real_path, uri)
        self.check_remote(uri)
        return uri

    def check_remote(self, uri: str) -> None:
        if not (place := _place_of(uri)):
            raise _outside(uri)
        # A server that is named may be private, so a whole scheme must not open its other folders.
        named = self._entries_for(place) if self.private is None else []
        if not any(each.holds(place) for each in named or self.places):
            raise _outside(uri)

    def names_host_of(self, uri: str) -> bool:
        """Whether an entry has this very server or bucket, and not only its scheme."""
        place = _place_of(uri)
        return bool(place and any(each.host and each.holds(place) for each in self.places))

    def host_to_keep_public(self, root: str) -> str | None:
        """The name of the web server at `root`, unless it may have any address."""
        place = _place_of(root)
        if place is None:
            raise _outside(root)
        may_be_private = self._entries_for(place) if self.private is None else self.private
        return None if may_be_private or place.scheme not in _WEB_PORTS else place.host.strip("[]")

    def _entries_for(self, place: Place) -> list[Place]:
        """Those that name its web server."""
        server = place._replace(names=())
        return [each for each in self.places if each.port and each._replace(names=()) == server]

    def _real_path(self, path: str) -> str:
        folders = [os.path.realpath(folder) for folder in self.folders]
        # The text is judged first: on Windows, merely resolving a path can call another machine.
        if "\0" not in path and _is_under(full := os.path.abspath(path), [*self.folders, *folders]):
            real = os.path.realpath(full)
            if _is_under(real, folders):
                return real
        raise _outside(path)


def _parse_entry(entry: Location) -> Place | str:
    if not isinstance(entry, str | os.PathLike):
        raise TypeError(f"allow must hold strings and paths, not {entry!r}")
    if isinstance(entry, str):
        entry = local_path(entry)
        scheme, separator, rest = entry.partition("://")
        if (scheme := scheme.lower()) in _SCHEMES and not rest:
            return Place(scheme)
        if separator:
            return _parse_place(entry, scheme)
        if not (os.path.isabs(entry) or entry.startswith(("./", "../", ".\\", "..\\"))):
            raise ValueError(
                f"allow has {redact(entry)!r}, which is unclear: write a scheme as 'https://', an "
                "origin as 'https://example.org', and a folder as '/data', './data' or a Path"
            )
    return os.path.abspath(entry)


def _parse_place(entry: str, scheme: str) -> Place:
    if scheme not in _SCHEMES:
        raise ValueError(
            f"allow cannot confine reads from {scheme}://; it takes local folders and "
            + ", ".join(f"{name}://" for name in _SCHEMES)
        )
    place = _place_of(entry.rstrip("/"))
    if not place or redact(entry) != entry or "*" in entry or _leads_up("/".join(place.names)):
        raise ValueError(
            f"allow has {redact(entry)!r}, but takes a plain origin, bucket or folder, "
            "with no wildcard, '..', password or query"
        )
    return place


def _place_of(uri: str) -> Place | None:
    """None unless the URI has one meaning."""
    scheme, separator, rest = uri.partition("://")
    if not separator or (scheme := scheme.lower()) not in _SCHEMES:
        return None
    if scheme not in _WEB_PORTS:
        bucket, *names = rest.split("/")
        is_plain = _HOST.fullmatch(bucket) and bucket.strip(".")
        return Place(scheme, bucket, None, tuple(names)) if is_plain else None
    if not (url := _URL.fullmatch(rest)):
        return None
    try:
        host = url["host"].encode("idna").decode().lower()
    except UnicodeError:
        return None
    names = [unquote(name, errors="surrogateescape") for name in (url["path"] or "").split("/")[1:]]
    port = int(url["port"] or _WEB_PORTS[scheme])
    return Place(scheme, host, port, tuple(names)) if _HOST.fullmatch(host) else None


def _leads_up(path: str) -> bool:
    """Whether a server may find a ".." in it. Each proxy on the way may decode it once more."""
    for _ in range(_MOST_ENCODINGS):
        if _LEADS_UP.search(path):
            return True
        if path == (path := unquote(path)):
            return False
    return True


def _is_under(path: str, folders: Iterable[str]) -> bool:
    return any(map(PurePath(path).is_relative_to, folders))


def _outside(uri: str) -> NotAllowedError:
    return NotAllowedError(f"{redact(uri)!r} is not among the places that allow= names")
