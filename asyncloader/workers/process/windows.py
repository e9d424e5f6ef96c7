"""Starting a worker process on Windows, and its first steps."""

import _winapi
import asyncio
import contextlib
import msvcrt
import os
import pickle
import socket
import subprocess
import sys
from typing import NoReturn

from asyncloader.workers.payload import Payload
from asyncloader.workers.process.child import Connection, exit_at_once, serve
from asyncloader.workers.process.launch import Child, environment, program

assert sys.platform == "win32"


class _Child:
    def __init__(self, process: subprocess.Popen[bytes], messages: socket.socket) -> None:
        self.pid, self.messages = process.pid, messages
        self._process = process

    def send_file(self, descriptor: int) -> int:
        here, there = _winapi.GetCurrentProcess(), self._process._handle  # type: ignore[attr-defined]
        handle = msvcrt.get_osfhandle(descriptor)
        return _winapi.DuplicateHandle(here, handle, there, 0, False, _winapi.DUPLICATE_SAME_ACCESS)

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> int:
        return self._process.wait()

    def close(self) -> None:
        self.messages.close()


def launch(replies: int, inherited: Payload | None) -> Child:
    """A worker, which gets its socket and its file through its standard input."""
    interpreter, variables = sys.executable, environment()
    # A virtual environment's python.exe only starts the real one, which is the one to give handles.
    if (real := getattr(sys, "_base_executable", interpreter)) != interpreter:
        interpreter, variables["__PYVENV_LAUNCHER__"] = real, interpreter
    here, there = socket.socketpair()
    with there, contextlib.ExitStack() as on_error:
        on_error.enter_context(here)
        process = subprocess.Popen(
            [interpreter, "-u", "-c", program(__name__, 0), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            env=variables,
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,  # which Ctrl-C does not reach
        )
        child = _Child(process, here)
        on_error.callback(child.wait)
        on_error.callback(child.kill)
        assert process.stdin
        with process.stdin:
            pickle.dump((there.share(child.pid), child.send_file(replies)), process.stdin)
        on_error.pop_all()
    return child


def main() -> NoReturn:
    """The worker's own start."""
    try:
        shared_socket, replies = pickle.load(sys.stdin.buffer)
    except EOFError:  # the parent has died
        exit_at_once(0)
    messages = socket.fromshare(shared_socket)
    messages.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    serve(Connection(messages, _take_file, _take_file(replies), None), asyncio.new_event_loop())


def _take_file(handle: int) -> int:
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
