"""The Ray cluster that the examples in docs/scaling.md join."""

import contextlib

from tests.support.ray_cluster import two_nodes


class _EndsWithTheTest(dict):
    """`monkeypatch` deletes its item at the end, which is the only clean-up that a page gets."""

    def __delitem__(self, key):
        self[key].close()


def prepare(folder, monkeypatch):
    monkeypatch.setitem(_EndsWithTheTest(), "cluster", stack := contextlib.ExitStack())
    stack.enter_context(two_nodes(resources={"decoder": 1}))
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    return {"num_workers=4": "num_workers=2", "num_workers=32": "num_workers=2"}
