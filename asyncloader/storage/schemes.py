"""The table of URI schemes. Any other is fsspec's, and file:// is a local path.

A backend is imported when it is first used, so local reads load no HTTP client.
"""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from asyncloader.storage.backend import RemoteBackend
    from asyncloader.storage.options import ReadOptions


class Scheme(NamedTuple):
    open_backend: "Callable[[ReadOptions], RemoteBackend]"
    """Called on the background loop, once for each reader."""

    is_bucket: bool
    """Whether `%`, `?` and `#` are part of a name, and credentials come from outside the URI."""


def _http(options: "ReadOptions") -> "RemoteBackend":
    from asyncloader.storage.http.backend import HttpBackend

    return HttpBackend(options)


def _s3(options: "ReadOptions") -> "RemoteBackend":
    from asyncloader.storage.buckets import S3, BucketBackend

    return BucketBackend(S3, options)


def _gcs(options: "ReadOptions") -> "RemoteBackend":
    from asyncloader.storage.buckets import BucketBackend, Gcs

    return BucketBackend(Gcs, options)


def _azure(options: "ReadOptions") -> "RemoteBackend":
    from asyncloader.storage.buckets import Azure, BucketBackend

    return BucketBackend(Azure, options)


def _hub(options: "ReadOptions") -> "RemoteBackend":
    from asyncloader.storage.buckets import BucketBackend, Hub

    return BucketBackend(Hub, options)


def _fsspec(options: "ReadOptions") -> "RemoteBackend":
    from asyncloader.storage.fsspec_schemes import FsspecBackend

    return FsspecBackend(options)


SCHEMES = {
    "http": Scheme(_http, is_bucket=False),
    "https": Scheme(_http, is_bucket=False),
    "s3": Scheme(_s3, is_bucket=True),
    "gs": Scheme(_gcs, is_bucket=True),
    "az": Scheme(_azure, is_bucket=True),
    "hf": Scheme(_hub, is_bucket=True),
}
FSSPEC = Scheme(_fsspec, is_bucket=True)

# One letter is a drive.
REMOTE_SCHEME = re.compile(r"(?!file://)[a-z][a-z0-9+._-]+://", re.IGNORECASE | re.ASCII)


def scheme_of(uri: str) -> Scheme | None:
    """None for a local path."""
    name, separator, _ = uri.partition("://")
    if not separator:
        return None
    return SCHEMES.get(name.lower()) or (FSSPEC if REMOTE_SCHEME.match(uri) else None)
