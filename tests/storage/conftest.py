import pytest

from asyncloader.storage import reader


@pytest.fixture(autouse=True)
def forget_servers():
    """`read_bytes` remembers each origin, and a test's server may get an earlier one's port."""
    reader._shared_reader.cache_clear()
