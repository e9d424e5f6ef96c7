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


def test_a_fork_waits_for_numbas_import():
    result = run_program(WHILE_NUMBA_IS_IMPORTED, "-W", "ignore::DeprecationWarning")
    assert (result.stdout, result.stderr) == ("2\n", "")
