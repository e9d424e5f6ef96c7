import itertools
import threading

import pytest

from asyncloader.index import blocks
from tests.support.loading import run_program


@pytest.fixture(autouse=True)
def two_cpus(monkeypatch):
    monkeypatch.setattr(blocks, "usable_cpus", lambda: 2)


def test_results_and_errors_come_in_order():
    results = blocks.map_ahead(int, [*map(str, range(50)), "first", "second"])
    assert [next(results) for _ in range(50)] == list(range(50))
    with pytest.raises(ValueError, match="first"):
        next(results)


def test_calls_overlap():
    both = threading.Barrier(2, timeout=30)
    assert sorted(blocks.map_ahead(lambda _: both.wait(), range(2))) == [0, 1]


def test_few_items_are_taken_ahead():
    items = itertools.count()
    assert next(blocks.map_ahead(str, items)) == "0"
    assert next(items) <= 4


def test_it_works_at_exit():
    done = run_program(
        """
        import atexit
        from asyncloader.index.blocks import map_ahead
        atexit.register(lambda: print(*map_ahead(str, range(3))))
        """
    )
    assert (done.stdout, done.stderr) == ("0 1 2\n", "")
