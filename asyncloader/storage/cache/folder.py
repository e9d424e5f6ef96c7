"""The folder that users name, and how much of its disk a cache may take."""

import contextlib
import math
import numbers
import os
import shutil
from pathlib import Path

from asyncloader.storage.cache.segments import segment_names

FORMAT = "asyncloader-cache-v1"

_LARGEST_DEFAULT = 64 << 30


def prepare_folder(folder: str | os.PathLike[str], limit: float | None) -> tuple[Path, int]:
    """The subfolder for this format, and the bound on its size."""
    if limit is not None and not (isinstance(limit, numbers.Real) and 1 <= limit < math.inf):
        raise ValueError(f"cache_size must be a positive number of bytes, not {limit!r}")
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"cache must be the path of a folder, not {folder!r}")
    if "://" in os.fspath(folder):
        raise ValueError("cache must be a local folder, not a URL")
    path = Path(folder).expanduser().absolute() / FORMAT
    path.mkdir(parents=True, exist_ok=True)
    return path, int(limit or _default_limit(path))


def is_cache(folder: str) -> bool:
    """Whether a folder holds a cache and nothing else."""
    holds_one = os.path.isdir(os.path.join(folder, FORMAT))
    return os.path.basename(folder) == FORMAT or (holds_one and len(os.listdir(folder)) == 1)


def _default_limit(folder: Path) -> int:
    held = 0
    for name in segment_names(folder):
        with contextlib.suppress(FileNotFoundError):
            held += (folder / name).stat().st_size
    return min(_LARGEST_DEFAULT, (shutil.disk_usage(folder).free + held) // 2)
