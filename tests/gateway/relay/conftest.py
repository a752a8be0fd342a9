import sys

from tests.conftest import shared_gateway

_LINGER_LONGER = """
from tailrace.cli import main
from tailrace.gateway.relay import relay

relay.SECONDS_TO_LINGER *= 80
main()
"""

# For a reply with bytes after `message_stop`. The simulator writes those separately, and a busy machine can delay them.
lingering_gateway = shared_gateway(command=[sys.executable, "-c", _LINGER_LONGER], retry_delay=0.001)
