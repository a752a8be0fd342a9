"""The events that a call hands to its caller, over all its attempts."""

import re

from tailrace.protocol.message.events import PING, ContentBlockDelta, Ping, RawEvent, size_of
from tailrace.recovery.machine import Recovery

_PING_INTERVAL = 15
_ID_LINE = re.compile(rb"(?<![^\r\n])id: ([0-9]{1,18})\n")


class CallOutput:
    def __init__(self, recovery: Recovery) -> None:
        self.time_to_first_token: float | None = None
        self.withheld: list[RawEvent] = []
        """The longest run of held events that a fault dropped. It follows on from the events that the caller has."""
        self.has_ids = False
        """Whether each event is to get the id that its frame has."""
        self._started_at = self.latest_at = 0.0
        self._recovery = recovery

    def start(self, now: float) -> None:
        """Call it as each request is sent. Times count from the first."""
        if not self._started_at:
            self._started_at = self.latest_at = now

    def take(self, now: float) -> list[RawEvent]:
        if raw_events := self._recovery.take():
            self.latest_at, self.withheld = now, []
            if self.time_to_first_token is None and any(type(event) is ContentBlockDelta for event, _ in raw_events):
                self.time_to_first_token = now - self._started_at
            if self.has_ids:
                for event, raw in raw_events:
                    event.id = int(line[1]) if (line := _ID_LINE.search(raw)) else None
        return raw_events

    @property
    def ping_due_at(self) -> float:
        return self.latest_at + _PING_INTERVAL

    def ping_if_due(self, now: float) -> list[RawEvent]:
        """Fill a long hold, because readers such as LangChain give up on a stream that stays silent."""
        if now < self.ping_due_at:
            return []
        self._recovery.note_headers_sent()
        self.latest_at = now
        return [*self.take(now), (Ping(), PING)]

    def keep_withheld(self) -> None:
        """Call it before a fault drops the hold, so that an error's `partial` can include the held events."""
        self.withheld = max(self._recovery.held, self.withheld, key=size_of)
