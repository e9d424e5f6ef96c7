"""What a read can raise. No message holds a password, a query or a header."""

from asyncloader.storage.uris import redact


class ReadError(OSError):
    """A source could not be read. Local files raise the usual `OSError`s instead.

    Attributes:
        status: The HTTP status, if that is what went wrong, or else `None`.
        is_outage: Whether a host that the dataset needs has failed for too long. The loader then
            raises the error whatever `on_error` says.
    """

    status: int | None = None

    is_outage = False


class NotFoundError(ReadError, FileNotFoundError):
    """The server answered 404 or 410."""


class AccessDeniedError(ReadError, PermissionError):
    """The server answered 401 or 403, or credentials could not be had."""


class NotAllowedError(ReadError, PermissionError):
    """The URI, or a place that it leads to, is outside what `allow` names."""


class ReadTimeoutError(ReadError, TimeoutError):
    """The last try ran past `timeout`, or the read past its `deadline`."""


class TooLargeError(ReadError):
    """The content is larger than `max_bytes`."""


class EncodingError(ReadError):
    """A body could not be decoded as its Content-Encoding says."""


class RedirectError(ReadError):
    """Redirects went on and on, or led away from HTTP."""


class ArchiveError(ReadError):
    """A zip or tar file, or a file in one, is damaged or is stored in a way that cannot be read."""


class SourceChangedError(ReadError):
    """A file was replaced between two of its parts: a stream's chunks, or ranges."""


def source_changed(uri: str) -> SourceChangedError:
    return SourceChangedError(f"{redact(uri)} changed while it was being read")


def too_large(uri: str, max_bytes: int) -> TooLargeError:
    return TooLargeError(
        f"{redact(uri)} is larger than max_bytes={max_bytes:_}; raise it if that is expected"
    )
