"""A request as the simulator saw it."""

import threading
from dataclasses import dataclass, field
from typing import Any

from tailrace.protocol.strict_json import loads


@dataclass
class Received:
    method: str
    path: str
    """With its query."""
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes
    events_sent: int = 0
    disconnected: bool = False
    """Whether the client left before the reply had ended."""
    finished: threading.Event = field(default_factory=threading.Event)
    """Set when the reply has ended, in whatever way."""

    def json(self) -> Any:
        return loads(self.body)
