from types import SimpleNamespace

import pytest
from anyio.from_thread import start_blocking_portal

from tailrace.client.calls import async_driver, sync_driver
from tailrace.client.options import Options
from tests.client.support import Maker


@pytest.fixture(scope="module")
def portal():
    with start_blocking_portal() as running:
        yield running


@pytest.fixture
def clock(monkeypatch):
    """The library's clock, which stands still until a test adds to its `now`."""
    fake = SimpleNamespace(now=1)
    monkeypatch.setattr(Options, "clock", staticmethod(lambda: fake.now))
    return fake


@pytest.fixture
def long_linger(monkeypatch):
    """Otherwise a short pause in the wait for a body's end would keep its connection out of the pool."""
    monkeypatch.setattr(sync_driver, "_BODY_END", sync_driver._BODY_END._replace(seconds=20))
    monkeypatch.setattr(async_driver, "SECONDS_TO_LINGER", 20)


@pytest.fixture
def api(tailrace_simulator):
    return tailrace_simulator


@pytest.fixture(params=["sync", "async"])
def make(request, portal, api):
    with Maker(api.url, portal if request.param == "async" else None) as maker:
        yield maker
