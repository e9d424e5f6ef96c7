"""Loops over pixels and bytes, which numba compiles and which run without the GIL.

Code outside this package writes `from asyncloader import kernels`, and calls
`kernels.module.function(...)`. That imports the module, and numba with it, only on first use.
"""

import importlib
import logging  # noqa: F401  (see the fork hooks below)
import os
import threading
from typing import TYPE_CHECKING, Any

from asyncloader.runtime.exit import at_exit

if TYPE_CHECKING:  # each module that is used from outside
    from asyncloader.kernels import ahead as ahead
    from asyncloader.kernels import alpha as alpha
    from asyncloader.kernels import color as color
    from asyncloader.kernels import convolve as convolve
    from asyncloader.kernels import floats as floats
    from asyncloader.kernels import jpeg_cut as jpeg_cut
    from asyncloader.kernels import jpeg_stack as jpeg_stack
    from asyncloader.kernels import levels as levels
    from asyncloader.kernels import mix as mix
    from asyncloader.kernels import nearest as nearest
    from asyncloader.kernels import resize as resize
    from asyncloader.kernels import small_files as small_files
    from asyncloader.kernels import tar_files as tar_files
    from asyncloader.kernels import warp as warp

_LONGEST_EXIT = 30.0

compiling = threading.RLock()
"""Held while numba is imported or compiles, which neither a fork nor the exit may cut short."""


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    with compiling:
        return importlib.import_module(f"{__name__}.{name}")


# Hooks run before a fork from the newest to the oldest. That of `logging` must be older than this
# one, or the fork would wait here while it holds the lock that numba needs for its loggers.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )
at_exit(lambda: compiling.acquire(timeout=_LONGEST_EXIT))
