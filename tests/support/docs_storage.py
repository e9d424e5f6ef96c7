"""What the examples in docs/storage.md read."""

import contextlib

from tests.support.hub import write_hub_set
from tests.support.mock_hub import mock_hub


@contextlib.contextmanager
def prepare(folder, monkeypatch):
    paths = write_hub_set(folder / "data", rows=8)
    files = {f"data/{path.name}": path.read_bytes() for path in paths}
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    with mock_hub(monkeypatch, {"datasets/owner/pets": {"main": files}}):
        yield {}
