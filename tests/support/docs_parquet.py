"""What the examples in docs/parquet.md read."""

from tests.support.hub import write_hub_set


def prepare(folder, monkeypatch):
    write_hub_set(folder / "data", "train", rows=20)
    write_hub_set(folder / "data", "test", files=1, rows=20)
