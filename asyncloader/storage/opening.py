"""From a dataset's keywords to its reader."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.forks import no_fork
from asyncloader.storage.options import MAX_BYTES, RETRIES, TIMEOUT, Headers
from asyncloader.storage.reader import Reader
from asyncloader.storage.uris import Location, is_remote, root_of


def open_reader(
    *places: Location | None,
    cache: Location | None = None,
    cache_size: int | None = None,
    immutable: bool = False,
    origin: Location | None = None,
    headers: Headers | None = None,
    connection: ConnectionOptions | None = None,
    storage_options: Mapping[str, Any] | None = None,
    timeout: float = TIMEOUT,
    retries: int = RETRIES,
    max_bytes: int = MAX_BYTES,
) -> Reader:
    """A `Reader`, or a `CachedReader` if `cache` names a folder.

    Without an `origin`, `headers` go to the first of `places` that is remote.
    """
    make: Callable[..., Reader] = Reader
    if cache is not None:
        with no_fork:
            from asyncloader.storage.cache import CachedReader, Store

        make = functools.partial(CachedReader, Store(cache, cache_size), immutable=immutable)
    elif cache_size is not None:
        raise ValueError("cache_size needs cache=, a folder")
    reader = make(
        origin=origin or next((place for place in places if place and is_remote(place)), None),
        headers=headers,
        connection=connection,
        storage_options=storage_options,
        timeout=timeout,
        retries=retries,
        max_bytes=max_bytes,
    )
    named = frozenset(root_of(os.fspath(place)) for place in (origin, *places) if place)
    reader._set_up(dataclasses.replace(reader.options, named_roots=named))
    return reader
