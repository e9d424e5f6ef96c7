"""Which of fsspec's file systems a URI may open, and the ones that are open."""

import importlib
import importlib.util
import re
from collections.abc import Callable
from typing import Any, TypeVar

from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.errors import NotAllowedError, ReadError
from asyncloader.storage.forks import no_fork
from asyncloader.storage.fsspec_schemes.connections import Connections, shared_connections
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.schemes import SCHEMES
from asyncloader.storage.uris import redact, root_of

T = TypeVar("T")

PLAIN_STORES = ("abfs", "adl", "ftp", "gcs", "lakefs", "memory", "oci", "oss", "s3a", "tos")
"""What an index may name. Others may start programs, log in as the user, or reach the disk."""

_MOST_SERVERS = 16
_CHAIN = re.compile(r"::[\w+.-]+(?:://|::)")


class _Server:
    connections: Connections | None = None
    """Found by the first call, since that imports the file system's package."""


class FileSystems:
    """For the background loop. What `call_on` returns is for another thread."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._servers: dict[str, _Server] = {}  # the least recently used first

    def call_on(self, uri: str, function: Callable[..., T], *args: Any) -> Callable[[], T]:
        """A blocking call of `function(file_system, path, *args)`."""
        root = root_of(uri)
        if _CHAIN.search(uri):
            raise ReadError(f"{redact(root)}: fsspec's chains of URLs, with ::, are not read")
        server = self._servers.pop(root) if root in self._servers else _Server()
        self._servers[root] = server
        if len(self._servers) > _MOST_SERVERS:
            del self._servers[next(iter(self._servers))]

        def call() -> T:
            server.connections = server.connections or _connections_for(uri, self._options)
            with server.connections.borrowed() as system:
                system.invalidate_cache()  # a size from an earlier listing would cut a file short
                return function(system, system._strip_protocol(uri), *args)

        return call


def _connections_for(uri: str, options: ReadOptions) -> Connections:
    root, scheme = root_of(uri), uri.partition("://")[0].lower()
    is_named = options.named_roots is None or root in options.named_roots
    with no_fork:
        fsspec = _fsspec_with(scheme, uri)
        if not (is_named or scheme in PLAIN_STORES):  # before its package is even imported
            origin = repr(root) if redact(root) == root else " with its scheme, user and host"
            raise NotAllowedError(
                f"an index cannot name {redact(uri)} by itself, as {scheme}:// may do more "
                f"than read data; to allow it, pass origin={origin}"
            )
        try:
            kind = fsspec.get_filesystem_class(scheme)
        except ImportError as error:
            raise ReadError(f"cannot read {redact(uri)}: {error}") from error
    if root == options.origin and _has_http_options(options):
        raise ReadError(
            f"cannot read {redact(uri)}: fsspec's file systems take neither headers= nor "
            "connection=; use storage_options=, or name the web server that they are for "
            "with origin="
        )
    settings = kind._get_kwargs_from_urls(uri)
    if is_named or not settings:  # a password must not follow a cell to a server of its choice
        settings = {**settings, **options.storage_options}
    return shared_connections(kind, settings)


def _has_http_options(options: ReadOptions) -> bool:
    return options.has_secrets or options.connection != ConnectionOptions()


def _fsspec_with(scheme: str, uri: str) -> Any:
    fsspec: Any = importlib.util.find_spec("fsspec") and importlib.import_module("fsspec")
    if fsspec and (scheme in fsspec.registry or scheme in fsspec.available_protocols()):
        return fsspec
    others = "fsspec does not know it" if fsspec else "for others, pip install fsspec"
    raise ReadError(
        f"{redact(uri)} is neither a path nor a URI that can be read: {scheme}:// is not built in "
        f"({', '.join(SCHEMES)}, file), and {others}"
    )
