import importlib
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
