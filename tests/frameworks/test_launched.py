"""Runs the tests in `launched/` on one rank and on two, with the real frameworks."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.full
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("ranks", "first"), [(1, "asyncloader"), (2, "frameworks")])
def test_the_frameworks(tmp_path, ranks, first):
    command = [sys.executable, "-m", "tests.support.launcher", tmp_path, str(ranks), first]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" passed") == ranks
