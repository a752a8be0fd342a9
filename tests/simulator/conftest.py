import anthropic
import pytest


@pytest.fixture
def client(tailrace_simulator):
    with anthropic.Anthropic(base_url=tailrace_simulator.url, api_key="any", max_retries=0) as client:
        yield client
