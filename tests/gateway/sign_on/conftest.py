import pytest

from tests.support.gateway.provider import running_provider
from tests.support.gateway.sign_on import running_company


@pytest.fixture(scope="module")
def provider():
    with running_provider() as running:
        yield running


@pytest.fixture(scope="module")
def company(tmp_path_factory, shared_simulator, provider):
    with running_company(tmp_path_factory.mktemp("company"), shared_simulator.url, provider) as running:
        yield running
