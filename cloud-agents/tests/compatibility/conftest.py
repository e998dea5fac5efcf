import pytest

from compatibility.shop import respond


@pytest.fixture
def model(model):
    model.respond(respond)
    return model
