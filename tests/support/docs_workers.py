"""The Ray cluster that the examples in docs/workers.md join."""

import contextlib

from tests.support.ray_cluster import two_nodes


@contextlib.contextmanager
def prepare(folder, monkeypatch):
    with two_nodes(resources={"decoder": 1}):
        yield {"num_workers=4": "num_workers=2", "num_workers=32": "num_workers=2"}
