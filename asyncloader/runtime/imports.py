"""Acting on a slow library when the program imports it, and never importing it first."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_Around = Callable[[], contextlib.AbstractContextManager[Any]]


def when_imported(
    name: str, callback: Callable[[ModuleType], None], around: _Around = contextlib.nullcontext
) -> None:
    """Call `callback(module)` now if the module is imported, or else at the end of its import."""
    if name in sys.modules:
        callback(importlib.import_module(name))  # waits, if another thread is still importing it
    else:
        sys.meta_path.insert(0, _Finder(name, callback, around))


class _Finder:
    def __init__(self, name: str, callback: Callable[[ModuleType], None], around: _Around) -> None:
        self._around = around
        self._name = name
        self._callback = callback

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        # The other finders have their say: they may know the module's place, or hook it too.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in later)), None)
        if not (spec and spec.loader):
            return None
        execute = spec.loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            if module.__spec__ is not spec:  # one loader may serve a whole archive
                return execute(module)  # type: ignore[no-any-return]
            with self._around():
                execute(module)
            return self._callback(module)

        spec.loader.exec_module = execute_and_call
        return spec
