"""What the ways to start a worker process have in common."""

import os
import socket
from typing import Protocol

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


class Child(Protocol):
    """A worker process that has been started."""

    pid: int
    messages: socket.socket

    def send_file(self, descriptor: int) -> int:
        """Let it have an open file. It takes that with the number returned."""

    def kill(self) -> None:
        """Does nothing if it has ended."""

    def wait(self) -> int:
        """Block until it has ended. A status below zero is the signal that killed it."""

    def close(self) -> None:
        """Close this process's ends of the connection."""


def program(module: str, numbers: int) -> str:
    """Calls a module's `main` with the first arguments, and takes the rest for `sys.path`.

    A fresh interpreter never runs the user's `__main__`, so that needs no guard.
    """
    return (
        f"import sys; sys.path[:] = sys.argv[{numbers + 1}:]"
        f"\nnumbers = [*map(int, sys.argv[1:{numbers + 1}])]; del sys.argv[1:]"
        f"\nfrom {module} import main; main(*numbers)"
    )


def environment() -> dict[str, str]:
    return {**os.environ, **_ONE_THREAD}
