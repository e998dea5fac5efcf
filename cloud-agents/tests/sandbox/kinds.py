"""The fixture that runs a test once in each kind of sandbox."""

import pytest

from cloud_agents.errors import AgentError
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.settings import Settings


@pytest.fixture(params=["bubblewrap", "landlock"], scope="session")
def kind(request):
    try:
        return open_sandbox(Settings(sandbox=request.param)).kind
    except AgentError as error:
        pytest.skip(str(error))
