"""A folder that keeps remote bytes and decoded pixels, for any number of processes and runs."""

from asyncloader.storage.cache.appender import Blob
from asyncloader.storage.cache.catalogue import Entry
from asyncloader.storage.cache.folder import is_cache
from asyncloader.storage.cache.reader import CachedReader, version_of_bytes
from asyncloader.storage.cache.store import Store

__all__ = ["Blob", "CachedReader", "Entry", "Store", "is_cache", "version_of_bytes"]
