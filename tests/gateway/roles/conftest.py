import pytest

from tests.gateway.roles.support import holder_of
from tests.support.gateway.provider import running_provider
from tests.support.gateway.sign_on import running_company

SETTINGS = """
retry_delay = 0.001
retries_per_minute = 100000
[model_aliases.seats.aliased]
"claude-opus-*" = "claude-haiku-5-5"
"""


@pytest.fixture(scope="module")
def company(tmp_path_factory, shared_simulator):
    """It has the teams payments, whose leads the tests are about, and search."""
    home = tmp_path_factory.mktemp("roles")
    with running_provider() as provider, running_company(home, shared_simulator.url, provider, SETTINGS) as running:
        yield running


@pytest.fixture(scope="module")
def admin(company):
    return company.admin


@pytest.fixture(scope="module")
def lead(company):
    return holder_of(company, name="lea", team="payments")
