"""What a reader needs from one kind of storage."""

from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple, Protocol

from asyncloader.storage.budget import Reservation

FIRST_CONCURRENCY = 64

OnOpen = Callable[[int | None, str | None], object]
"""Takes a stream's size and validator, where they are known, before its first chunk."""


class FileVersion(NamedTuple):
    """One state of a file. It pickles, so other processes can read ranges of the same one."""

    size: int
    tag: str
    """Changes when the content does."""


class Identity(NamedTuple):
    """Where a bucket is, and as whom it is read."""

    endpoint: str
    secret: str | None
    """Empty for anonymous access. None if there are only tokens, which tell nothing."""

    def __repr__(self) -> str:
        return f"<Identity at {self.endpoint}>"


class Backend(Protocol):
    """`stream` is for any loop, and the other coroutines are for the background loop."""

    async def read(self, uri: str, reservation: Reservation) -> bytes:
        """A whole file, of at most `max_bytes`."""

    async def read_range(
        self, uri: str, start: int, stop: int, version: FileVersion, reservation: Reservation
    ) -> bytes:
        """A part that lies within `version`. `SourceChangedError` if the file is another now."""

    def stream(self, uri: str, on_open: OnOpen) -> AsyncGenerator[bytes, None]:
        """A file of any size, in chunks."""

    async def list(self, uri: str, recursive: bool) -> list[str]:
        """The sorted names of the files in a folder, relative to it."""

    async def version(self, uri: str) -> FileVersion: ...

    def concurrency(self) -> int:
        """How many reads are worth having in flight now."""


class RemoteBackend(Backend, Protocol):
    """Adds what the cache needs. A validator is the header that asks if a file has changed."""

    async def read_if_changed(
        self, uri: str, validator: str | None, reservation: Reservation
    ) -> tuple[bytes | None, str | None]:
        """A file and its validator; no bytes if it still matches `validator`."""

    async def validator(self, uri: str) -> str | None: ...

    async def identity(self, uri: str) -> Identity:
        """What decides the reply, besides the URI and the reader's options."""
