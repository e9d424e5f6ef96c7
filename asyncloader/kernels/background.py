"""Kernels that only save time, so that nothing waits while they are compiled or loaded."""

import contextlib
import os
import threading

from asyncloader import kernels


class BackgroundKernels:
    """Some kernels of one module, which a thread starts to load when they are first asked for."""

    def __init__(self, module: str, *names: str) -> None:
        self.is_loaded = False
        self._module, self._names = module, names
        self._loading_in: int | None = None  # a forked process has not got the thread

    def is_ready(self) -> bool:
        if not self.is_loaded and self._loading_in != (process := os.getpid()):
            self._loading_in = process
            with contextlib.suppress(RuntimeError):  # the program is ending
                threading.Thread(target=self.load, name="asyncloader-compile", daemon=True).start()
        return self.is_loaded

    def load(self) -> None:
        module = getattr(kernels, self._module)
        for kernel in (getattr(module, name) for name in self._names):
            if not kernels.ahead.compile_ahead(kernel):
                return
            kernel.load()
        self.is_loaded = True
