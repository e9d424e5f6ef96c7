"""Compiling a kernel in another process, for one that the first batch can do without.

In this process it would hold the GIL, and keep the kernels that are needed now waiting for numba.
"""

import contextlib
import functools
import importlib
import inspect
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from asyncloader.kernels.compiler import load_or_compile
from asyncloader.kernels.disk_cache import cache_folder, has_code
from asyncloader.runtime.exit import at_exit


def compile_ahead(kernel: Callable[..., Any]) -> bool:
    """Wait until `kernel` is on disk. If that fails, its first call compiles it as usual.

    False if Ctrl-C or the program's end stopped it, which that call would then hold up.
    """
    function = inspect.unwrap(kernel)
    folder = cache_folder(function)
    if not folder or has_code(folder) or not sys.executable or hasattr(sys, "frozen"):
        return True
    with contextlib.suppress(OSError), open(os.path.join(folder, "ahead"), "wb") as lock:
        if sys.platform != "win32":
            os.lockf(lock.fileno(), os.F_LOCK, 0)  # one process for all workers
        if not has_code(folder):
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, function.__module__, function.__name__],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            at_exit(functools.partial(_stop, child, os.getpid()))
            return child.wait() >= 0
    return True


def _stop(child: subprocess.Popen[bytes], parent: int) -> None:
    if os.getpid() == parent:  # a fork inherits the clean-up
        child.kill()


if __name__ == "__main__":
    load_or_compile(inspect.unwrap(getattr(importlib.import_module(sys.argv[1]), sys.argv[2])))
