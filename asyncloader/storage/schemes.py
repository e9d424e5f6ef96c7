"""The table of URI schemes. Anything else is a local path.

A backend is imported when it is first used, so local reads load no HTTP client.
"""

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


SCHEMES = {
    "http": Scheme(_http, is_bucket=False),
    "https": Scheme(_http, is_bucket=False),
    "s3": Scheme(_s3, is_bucket=True),
    "gs": Scheme(_gcs, is_bucket=True),
    "az": Scheme(_azure, is_bucket=True),
}


def scheme_of(uri: str) -> Scheme | None:
    """None for a local path."""
    name, separator, _ = uri.partition("://")
    return SCHEMES.get(name.lower()) if separator else None
