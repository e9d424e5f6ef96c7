"""Runs the tests in `launched/` on one rank and on several, with the real frameworks."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.full
@pytest.mark.skipif(not hasattr(os, "fork"), reason="the ranks are forked")
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("ranks", "first", "selection"),
    [(1, "asyncloader", ""), (2, "frameworks", ""), (3, "asyncloader", "test_gathering_drops")],
)
def test_the_frameworks(tmp_path, ranks, first, selection):
    command = [sys.executable, "-m", "tests.support.launcher", tmp_path, str(ranks), first]
    with open(tmp_path / "output", "w+") as output:  # a pipe would wait for stray workers
        launcher = subprocess.Popen(
            [*command, "-k", selection], cwd=ROOT, stdout=output, stderr=output, process_group=0
        )
        try:
            launcher.wait()
        finally:  # after a timeout, no rank may be left waiting for another
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(launcher.pid, signal.SIGKILL)
            launcher.wait()
            output.seek(0)
            print(output.read())
    assert launcher.returncode == 0  # pytest's status is not 0 either if it found no test
