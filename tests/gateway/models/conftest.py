import pytest

from tests.support.gateway.admin import Admin
from tests.support.gateway.process import Gateway

SETTINGS = """
retry_delay = 0.001
retries_per_minute = 100000

[model_aliases]
claude-opus-4-1 = "claude-opus-5-6"
fast = "claude-haiku-4-5"
profile = "team:a?b"

[model_aliases.seats."Night Jobs"]
fast = "claude-sonnet-5"
claude-opus-4-1 = "claude-opus-4-1"

[model_fallbacks]
claude-opus-5-6 = ["claude-sonnet-5", "fast"]
claude-haiku-5-5 = ["claude-fable-5"]
"""


@pytest.fixture(scope="module")
def aliasing(tmp_path_factory, shared_simulator):
    (home := tmp_path_factory.mktemp("aliasing")).joinpath("tailrace.toml").write_text(SETTINGS)
    with Gateway(home, shared_simulator.url) as running:
        yield running


@pytest.fixture(scope="module")
def operator(aliasing):
    return Admin(aliasing)
