"""Telling some items from others cheaply, and alike in every process."""

import dataclasses
import os
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncloader.collate.nesting import members_of, parts_of
from asyncloader.collate.tensors import is_tensor


def digest(items: Sequence[Any]) -> int:
    """A checksum of the number of items, and of a little of the first and the last."""
    return zlib.crc32(repr([len(items), *map(_gist, [*items[:1], *items[-1:]])]).encode())


def _gist(item: Any, depth: int = 4) -> Any:
    if isinstance(item, int | float):
        return item
    if isinstance(item, str | bytes | os.PathLike):
        text = os.fspath(item)
        # A URL's signature may have been renewed.
        return (text.partition("?")[0] if isinstance(text, str) and "://" in text else text)[-200:]
    if isinstance(item, np.ndarray | np.generic):
        return None if item.dtype.hasobject else item.flat[:: item.size // 16 + 1].tobytes()
    if is_tensor(item) and item.is_cpu and str(item.layout) == "torch.strided":
        return item.reshape(-1)[:: item.numel() // 16 + 1].tolist()
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        item = [getattr(item, field.name) for field in dataclasses.fields(item) if field.compare]
    parts = parts_of(item) if depth else None
    return None if parts is None else [_gist(member, depth - 1) for member in members_of(parts)[:4]]
