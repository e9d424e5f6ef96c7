import threading

import pytest

from asyncloader.index import blocks
from asyncloader.runtime.threads import ThreadPool


def test_results_and_errors_come_in_order():
    results = blocks.in_parallel(int, [*map(str, range(50)), "first", "second"])
    assert [next(results) for _ in range(50)] == list(range(50))
    with pytest.raises(ValueError, match="first"):
        next(results)


def test_calls_overlap(monkeypatch):
    monkeypatch.setattr(blocks, "_pool", ThreadPool("idle", 1))
    both = threading.Barrier(2, timeout=30)
    assert sorted(blocks.in_parallel(lambda _: both.wait(), range(2))) == [0, 1]


def test_a_busy_pool_stalls_nothing(monkeypatch):
    monkeypatch.setattr(blocks, "_pool", ThreadPool("busy", 1))
    release = threading.Event()
    blocks._pool.submit(release.wait)
    assert list(blocks.in_parallel(str, range(20))) == list(map(str, range(20)))
    release.set()
