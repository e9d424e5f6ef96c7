import importlib
import os
import signal
import subprocess
import sys

import numba.core.event
import pytest

from asyncloader.kernels.ahead import compile_ahead

SOURCE = """
from asyncloader.kernels.compiler import kernel

@kernel
def doubled(value: int) -> int:
    return 2 * value
"""

HELD_UP = """
if "doubling" in __import__("sys").argv:  # in the process that compiles
    until_it_ends = open("running", "w")
    open("go_on").read()
"""

SHORT_PROGRAM = """
import sys
from asyncloader import kernels
from asyncloader.kernels.background import BackgroundKernels
kernels.doubling = __import__("doubling")
BackgroundKernels("doubling", "doubled").is_ready()
try:
    print(flush=True)
    sys.stdin.read()
except KeyboardInterrupt:
    pass
"""


@pytest.fixture
def doubled(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    yield importlib.import_module("doubling").doubled
    del sys.modules["doubling"]


def is_compiled_here(doubled):
    with numba.core.event.install_recorder("numba:compile") as recorder:
        assert doubled(21) == 42
    return any(event.data["dispatcher"].__name__ == "doubled" for _, event in recorder.buffer)


def test_another_process_compiles_it(doubled):
    assert compile_ahead(doubled)
    assert not is_compiled_here(doubled)


def test_without_another_process_its_first_call_does(doubled, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    assert compile_ahead(doubled)
    assert is_compiled_here(doubled)


def test_a_process_that_is_killed_says_so(doubled, tmp_path):
    (tmp_path / "doubling.py").write_text("import os; os.kill(os.getpid(), 9)")
    assert not compile_ahead(doubled)


@pytest.mark.skipif(sys.platform == "win32", reason="needs named pipes")
@pytest.mark.parametrize("is_interrupted", [False, True])
def test_it_is_finished_for_the_next_run_of_a_short_program(doubled, tmp_path, is_interrupted):
    (tmp_path / "doubling.py").write_text(SOURCE + HELD_UP)
    os.mkfifo(tmp_path / "running")
    os.mkfifo(tmp_path / "go_on")
    command = [sys.executable, "-W", "error", "-c", SHORT_PROGRAM]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with (
        subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as program,
        open(tmp_path / "running") as running,
        open(tmp_path / "go_on", "w") as go_on,
    ):
        program.stdout.readline()
        if is_interrupted:
            os.killpg(program.pid, signal.SIGINT)
        assert program.communicate() == (b"", b"")
        go_on.close()
        running.read()
    assert not is_compiled_here(doubled)
