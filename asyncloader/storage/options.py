"""The settings of a reader."""

import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from asyncloader.storage.allow import Allowed
from asyncloader.storage.connection import ConnectionOptions

HeaderFunction = Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]
Headers = Mapping[str, str] | HeaderFunction

TIMEOUT = 60.0
RETRIES = 10
MAX_BYTES = 256 << 20

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass(frozen=True, slots=True)
class ReadOptions:
    origin: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    storage_options: Mapping[str, Any] = field(repr=False)
    timeout: float
    retries: int
    max_bytes: int
    header_function: HeaderFunction | None = field(default=None, repr=False)
    connection: ConnectionOptions = field(default_factory=ConnectionOptions)
    allow: Allowed | None = None
    named_roots: frozenset[str] | None = field(default=None, repr=False)
    """The roots in a dataset's own arguments. None if every URI is the caller's, not a cell's."""

    def __post_init__(self) -> None:
        for name in ("timeout", "retries", "max_bytes"):
            if not isinstance(value := getattr(self, name), Real):
                raise TypeError(f"{name} must be a number (math.inf for no limit), not {value!r}")
        if not self.timeout > 0:
            raise ValueError(f"timeout must be above 0 seconds, not {self.timeout!r}")
        if not self.retries >= 0:
            raise ValueError(f"retries must be 0 or more, not {self.retries!r}")
        if not self.max_bytes >= 1:
            raise ValueError(f"max_bytes must be 1 or more, not {self.max_bytes!r}")
        object.__setattr__(self, "max_bytes", int(min(self.max_bytes, sys.maxsize)))
        for name, value in self.storage_options.items():
            if isinstance(value, str) and _CONTROL.search(value):
                raise ValueError(f"storage_options[{name!r}] holds a line break or the like")
        if not isinstance(self.connection, ConnectionOptions):
            kind = type(self.connection).__name__
            raise TypeError(f"connection must be a ConnectionOptions, not {kind}")

    @property
    def has_secrets(self) -> bool:
        """Whether there is anything that only `origin` may be sent."""
        return bool(self.headers or self.header_function or self.connection.client_cert)


def checked_headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        kind = type(headers).__name__
        raise TypeError(f"headers must be a dict, or a function that returns one, not {kind}")
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("a name in headers holds a space, a colon or the like")
        if not isinstance(value, str):
            raise TypeError(f"headers[{name!r}] must be a str, not {type(value).__name__}")
        if _CONTROL.search(value):
            raise ValueError(f"headers[{name!r}] holds a line break or a control character")
    return dict(headers)
