import pytest

from tests.gateway.capacity.support import Crowded
from tests.support.programs import wait_until


@pytest.fixture(scope="module")
def shared_crowded(tmp_path_factory, shared_simulator):
    with Crowded(tmp_path_factory.mktemp("capacity"), shared_simulator.url) as running:
        running.greedy, running.modest = running.admin.seat("greedy"), running.admin.seat("modest")
        wait_until(lambda: running.metric("seat_share") < 1)
        yield running


@pytest.fixture
def node(shared_crowded):
    """Whatever a test has done, all that it took must be given back."""
    yield shared_crowded
    wait_until(lambda: shared_crowded.used("connections") == shared_crowded.used("bodies") == 0)
    wait_until(lambda: shared_crowded.metric("connections") <= 3)
    shared_crowded.reload()
