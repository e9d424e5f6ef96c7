"""What a worker takes over from the user's process, as it never runs their script."""

import contextlib
import os
import sys
import warnings
from typing import Any


class ParentEnvironment:
    """What imports, relative paths and warnings depend on."""

    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._path = [os.path.abspath(entry) for entry in sys.path]
        self._arguments = sys.argv.copy()  # a module may parse them as it is imported
        # Another category may take seconds to import, and "error" would break the worker itself.
        self._filters: list[Any] = [
            (action, message, category, module, line)
            for action, message, category, module, line in warnings.filters
            if category.__module__ == "builtins" and action != "error"
        ]

    def adopt(self) -> None:
        with contextlib.suppress(OSError):  # another machine may not have it
            os.chdir(self._folder)
        sys.path += [entry for entry in self._path if entry not in sys.path]
        sys.argv = self._arguments
        for action, message, category, module, line in reversed(self._filters):
            warnings.filterwarnings(action, _text(message), category, _text(module), line)


def _text(pattern: object) -> str:
    return str(getattr(pattern, "pattern", pattern or ""))
