import gc
import os

import pytest

from tailrace.simulator import Simulator
from tests.support import forks, isolation

pytest.register_assert_rewrite(
    "tests.support.gateway.admin",
    "tests.support.clouds",
    "tests.gateway.cluster.support",
    "tests.support.gateway.process",
    "tests.support.gateway.sign_on",
)

from tests.support.gateway.admin import Admin  # noqa: E402
from tests.support.gateway.process import Gateway  # noqa: E402
from tests.support.leftovers import clear_leftovers  # noqa: E402
from tests.support.outside.servers import PostgreSQL, Valkey  # noqa: E402

isolation.scrub_environment()
isolation.allow_only_loopback()
forks.fork_from_now_on()


def pytest_collection_finish():
    # The modules and the tests live for good, and need not be walked at every full collection.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared_simulator():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def upstream(shared_simulator):
    """What the shared gateways call."""
    # A shared fixture may have called it just now, to set itself up.
    shared_simulator.received.clear()
    return shared_simulator


@pytest.fixture(autouse=True)
def _leave_nothing_behind(request):
    """It starts after the fixtures that tests share and before a test's own, so it ends between the two."""
    shared = list(request.node.funcargs.values())
    yield
    clear_leftovers(shared)


def shared_gateway(recovery="off", scope="module", **settings):
    """Without recovery unless it says so, since most tests are about what one attempt does.

    Half a minute at rest costs a gateway as much CPU as its start, so only the one that most tests use stays up.
    """
    # Otherwise one test could use up the retries of the next.
    settings |= {"retries_per_minute": 100_000}

    @pytest.fixture(scope=scope)
    def fixture(tmp_path_factory, shared_simulator):
        with Gateway(
            tmp_path_factory.mktemp("gateway"), shared_simulator.url, recovery=recovery, **settings
        ) as running:
            yield running

    return fixture


gateway = shared_gateway(scope="session", retry_delay=0.001)
pinging_gateway = shared_gateway(ping_interval=0.1)
impatient_gateway = shared_gateway(idle_timeout=3, caller_timeout=2)
small_gateway = shared_gateway(max_body_size="64KB", max_event_size="16KB")


@pytest.fixture(scope="session")
def admin(gateway):
    return Admin(gateway)


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(scope="session")
def valkey():
    with Valkey() as server:
        yield server
