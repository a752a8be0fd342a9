"""The fixtures that pytest finds once Tailrace is installed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tailrace.simulator import Simulator
    from tailrace.testing import Gateway


@pytest.fixture
def tailrace_simulator() -> Iterator["Simulator"]:
    """A fake Claude API on a loopback port. Give its `.url` to a client as the base URL."""
    # Imported here, so that test runs that never use it do not pay for aiohttp.
    from tailrace.simulator import Simulator

    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def tailrace_gateway(tailrace_simulator: "Simulator") -> Iterator["Gateway"]:
    """A real gateway in front of `tailrace_simulator`. Give its `.url` and `.key` to a client."""
    from tailrace.testing import Gateway

    with Gateway(tailrace_simulator) as gateway:
        yield gateway
