"""From a path or URI to bytes."""

from asyncloader.storage.backend import FileVersion
from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.errors import (
    AccessDeniedError,
    ArchiveError,
    NotAllowedError,
    NotFoundError,
    ReadError,
    ReadTimeoutError,
    RedirectError,
    SourceChangedError,
    TooLargeError,
)
from asyncloader.storage.opening import open_reader
from asyncloader.storage.reader import Reader, read_bytes
from asyncloader.storage.uris import is_remote, join, parent, redact

__all__ = [
    "AccessDeniedError",
    "ArchiveError",
    "ConnectionOptions",
    "FileVersion",
    "NotAllowedError",
    "NotFoundError",
    "ReadError",
    "ReadTimeoutError",
    "Reader",
    "RedirectError",
    "SourceChangedError",
    "TooLargeError",
    "is_remote",
    "join",
    "open_reader",
    "parent",
    "read_bytes",
    "redact",
]
