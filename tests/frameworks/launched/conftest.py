import pytest


@pytest.fixture
def folder(tmp_path):
    """The same one on every rank."""
    from tests.support.ranks import from_all_ranks

    return from_all_ranks(tmp_path)[0]
