import pytest

from tests.support.serving import Model


@pytest.fixture
def model():
    model = Model()
    yield model
    model.gate.set()


@pytest.fixture(params=["plain", "awaited"])
def fn(request, model):
    return getattr(model, request.param)
