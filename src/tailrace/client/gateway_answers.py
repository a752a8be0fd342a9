"""What a gateway's own routes answer."""

from tailrace.protocol.wire import Wire


class BrowserToken(Wire):
    token: str
    scope: list[str]
    expires_at: str
    expires_in: float

    def __repr__(self) -> str:
        return f"BrowserToken(scope={self.scope}, expires_at={self.expires_at!r})"


class StreamEnding(Wire):
    id: str
    outcome: str
