"""Clean-up that runs after every `atexit` handler, so that those can still load."""

import atexit
from collections.abc import Callable

_cleanups: list[Callable[[], object]] = []


def at_exit(cleanup: Callable[[], object]) -> None:
    """Call `cleanup` as the program ends. The one registered last is called first."""
    _cleanups.append(cleanup)


class _AfterAllHandlers:
    # `atexit` lets go of its handlers once it has called them all, in whatever order they were
    # registered, and the interpreter is still whole then.
    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        for cleanup in reversed(_cleanups):
            cleanup()


atexit.register(_AfterAllHandlers())
