import pytest

from tests.support.clouds import PLACES, SIGNED, at, cloud_gateway
from tests.support.gateway.admin import Admin

DROPS = {"context-management-*": ["context_management"], "tool-search-1": ["tools.defer_loading", "absent.field"]}


@pytest.fixture(scope="module")
def clouds(tmp_path_factory, shared_simulator):
    """One gateway with every route. A seat chooses among them by its pin."""
    url = shared_simulator.url
    upstreams = [
        *(at(url, platform) for platform in PLACES),
        *(at(url, one, SIGNED, name=f"signed {one}") for one in PLACES if one.startswith(("aws", "bedrock"))),
        at(url, "bedrock-invoke", name="global", geo="global", drop_betas=DROPS, headers={"X-Guardrail": "g1"}),
        at(url, "vertex", name="belgium", region="europe-west1", drop_betas={"fallback-1": "fallbacks"}),
        at(url, "foundry", name="deployed", models={"claude-sonnet-5": "team-sonnet"}, only_models="claude-sonnet-*"),
    ]
    with cloud_gateway(tmp_path_factory.mktemp("clouds"), *upstreams) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def pinned(clouds):
    admin = Admin(clouds)
    return lambda *names: admin.seat(upstreams=names)
