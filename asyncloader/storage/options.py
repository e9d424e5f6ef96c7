"""The settings of a reader."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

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
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a name in headers holds a space, a colon or the like")
            if not isinstance(value, str):
                raise TypeError(f"headers[{name!r}] must be a str, not {type(value).__name__}")
            if _CONTROL.search(value):
                raise ValueError(f"headers[{name!r}] holds a line break or a control character")
