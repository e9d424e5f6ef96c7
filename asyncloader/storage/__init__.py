"""From a path or URI to bytes."""

from asyncloader.storage.errors import (
    AccessDeniedError,
    NotFoundError,
    ReadError,
    ReadTimeoutError,
    RedirectError,
    SourceChangedError,
    TooLargeError,
)
from asyncloader.storage.reader import Reader, read_bytes
from asyncloader.storage.uris import is_remote, join, parent, redact

__all__ = [
    "AccessDeniedError",
    "NotFoundError",
    "ReadError",
    "ReadTimeoutError",
    "Reader",
    "RedirectError",
    "SourceChangedError",
    "TooLargeError",
    "is_remote",
    "join",
    "parent",
    "read_bytes",
    "redact",
]
