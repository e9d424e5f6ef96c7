"""Every scheme that is not built in, read through fsspec."""

from asyncloader.storage.fsspec_schemes.backend import FsspecBackend

__all__ = ["FsspecBackend"]
