"""A program may fork at any moment, also while a kernel is being made ready."""

import os

import pytest

from tests.support.loading import run_program

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

WHILE_NUMBA_IS_IMPORTED = """
import os, threading
from asyncloader import kernels
import logging

holds, forking = threading.Event(), threading.Event()

def import_numba():
    with kernels.compiling:
        holds.set()
        forking.wait()
        kernels.compiler

threading.Thread(target=import_numba).start()
holds.wait()
os.register_at_fork(before=forking.set)
if not os.fork():
    os._exit(kernels.compiler.array("uint8", 2).ndim)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""

WHILE_ANOTHER_PROCESS_COMPILES = """
import os, sys, threading
from concurrent.futures import ThreadPoolExecutor
from asyncloader.kernels import ahead
from waiting import nothing

registered, at_exit = threading.Event(), ahead.at_exit
ahead.at_exit = lambda cleanup: (at_exit(cleanup), registered.set())
outcome = ThreadPoolExecutor().submit(ahead.compile_ahead, nothing)
registered.wait()
with open("pipe", "w"):
    if not (fork := os.fork()):
        sys.exit()
    os.waitpid(fork, 0)
print(outcome.result())
"""

WAITING = """
import sys

def nothing(): ...

if "waiting" in sys.argv:  # in the process that compiles
    open("pipe").read()
    sys.exit()
"""


def test_a_fork_waits_for_numbas_import():
    result = run_program(WHILE_NUMBA_IS_IMPORTED, "-W", "ignore::DeprecationWarning")
    assert (result.stdout, result.stderr) == ("2\n", "")


def test_the_end_of_a_fork_leaves_the_compiling_process_alone(tmp_path, monkeypatch):
    (tmp_path / "waiting.py").write_text(WAITING)
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    program = f"import os, sys; os.chdir({str(tmp_path)!r}); sys.path.append(os.getcwd())"
    result = run_program(program + WHILE_ANOTHER_PROCESS_COMPILES)
    assert result.stdout == "True\n"
