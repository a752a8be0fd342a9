"""A request as the simulator saw it."""

import threading
from dataclasses import dataclass, field
from typing import Any

from tailrace.protocol.message.usage import Usage
from tailrace.protocol.wire.strict_json import loads


@dataclass
class Received:
    method: str
    path: str
    """The path includes the query string."""
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes
    events_sent: int = 0
    disconnected: bool = False
    """Whether the client left before the reply had ended."""
    finished: threading.Event = field(default_factory=threading.Event)
    """Set when the reply has ended, in whatever way."""
    id: str = ""
    """The `request-id` of its response."""
    usage: Usage | None = None
    """The usage of the whole answer, even if it was cut. It is None for a refusal, a replay or a given body."""
    time: float = 0
    """When it arrived, by the clock of the prompt cache."""

    def json(self) -> Any:
        return loads(self.body)
