"""What a gateway's own routes answer."""

from tailrace.protocol.wire import Wire


class BrowserToken(Wire):
    token: str
    scope: list[str]
    expires_at: str
    expires_in: float


class StreamEnding(Wire):
    id: str
    outcome: str
