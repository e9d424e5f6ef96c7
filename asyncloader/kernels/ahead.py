"""Compiling a kernel in another process, for one that the first batch can do without.

In this process it would hold the GIL, and keep the kernels that are needed now waiting for numba.
It goes on if the program ends or is interrupted. Otherwise a program that is shorter than the
compilation would begin it anew in each run, and never get the kernel.
"""

import contextlib
import importlib
import inspect
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from asyncloader.kernels.compiler import load_or_compile
from asyncloader.kernels.disk_cache import cache_folder, has_code


def compile_ahead(kernel: Callable[..., Any]) -> bool:
    """Wait until `kernel` is on disk. If that fails, its first call compiles it as usual.

    False if the process was killed, as for lack of memory, which this one might then be too.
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
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows' way
            )
            return child.wait() >= 0
    return True


if __name__ == "__main__":
    load_or_compile(inspect.unwrap(getattr(importlib.import_module(sys.argv[1]), sys.argv[2])))
