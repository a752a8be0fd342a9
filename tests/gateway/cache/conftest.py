from uuid import uuid4

import pytest

from tailrace.testing import Gateway
from tests.gateway.cache.support import Caller


@pytest.fixture(scope="module")
def embedded(shared_simulator):
    """It goes by the simulator's clock."""
    with Gateway(shared_simulator, retries_per_minute=100_000) as gateway:
        yield gateway


@pytest.fixture
def caller(embedded, upstream):
    with Caller(embedded.url, embedded.new_key(uuid4().hex)) as seat:
        yield seat
