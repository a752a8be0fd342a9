import pytest

from tailrace.simulator import Simulator
from tests.gateway.reload.support import OLD_KEY, Reloadable


@pytest.fixture(scope="module")
def shared_reloadable(tmp_path_factory, shared_simulator):
    with Reloadable(tmp_path_factory.mktemp("reload"), shared_simulator.url) as running:
        assert running.key
        assert running.admin.headers
        yield running


@pytest.fixture
def node(shared_reloadable, shared_simulator):
    yield shared_reloadable
    shared_reloadable.key_file.unlink(missing_ok=True)
    shared_reloadable.key_file.write_text(OLD_KEY)
    shared_reloadable.reload()


@pytest.fixture
def other_upstream():
    with Simulator() as simulator:
        yield simulator
