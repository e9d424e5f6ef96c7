import importlib
import os
import signal

import pytest
from hypothesis import settings

from tests.support.server import Server

# A shell's background job ignores Ctrl-C, and so would the programs that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it makes a request

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture
def server(request):
    """A web server with a copy of the `FILES` of the test's module."""
    with Server(dict(request.module.FILES)) as server:
        yield server


@pytest.fixture
def other(server):
    """A second origin with the same files."""
    with Server(server.files) as other:
        yield other


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("asyncloader.storage.http.retries._FIRST_PAUSE", 0.001)


@pytest.fixture(scope="session")
def torch():
    return importlib.import_module("torch")


@pytest.fixture(scope="session")
def v1():
    return importlib.import_module("torchvision.transforms")


@pytest.fixture(scope="session")
def v2():
    return importlib.import_module("torchvision.transforms.v2")
