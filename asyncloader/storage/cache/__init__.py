"""A folder that keeps remote bytes and decoded pixels, for any number of processes and runs."""

from asyncloader.storage.cache.reader import CachedReader, version_of_bytes
from asyncloader.storage.cache.store import Store

__all__ = ["CachedReader", "Store", "version_of_bytes"]
