import pytest

from tests.support.ray_cluster import two_nodes


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as cluster:
        yield cluster


@pytest.fixture(params=["processes", pytest.param("ray", marks=pytest.mark.full)])
def workers(request):
    """Makes the loader's arguments for some number of workers, of each kind in turn."""
    if request.param == "processes":
        return lambda count=2: {"num_workers": count}
    request.getfixturevalue("cluster")
    return lambda count=2: {"num_workers": count, "runner": "ray"}
