"""Adds the `id:` lines to a resumable stream. Ids count from 1, and an event's other bytes stay as they are."""

import re

from tailrace.protocol.message.events import Ping, RawEvent

# A dot is many times as fast as a set of characters, but it matches a carriage return.
_USUAL_FRAME = re.compile(rb"event: .*+\ndata: .*+\n\n")
_USUAL_FRAMES = re.compile(rb"(?:%s)++" % _USUAL_FRAME.pattern)
_BLOCK = re.compile(rb"(?:[^\r\n]++(?:\r\n|\n|\r))++")
_LINE_START = rb"(?<![^\r\n])"
_DATA_LINE = re.compile(_LINE_START + rb"data[:\r\n]")
_ID_LINE = re.compile(_LINE_START + rb"id(?::[^\r\n]*+)?(?:\r\n|\n|\r)")


class Numbering:
    def __init__(self, last_id: int = 0) -> None:
        self.last_id = last_id
        self._pings = bytearray()

    def add(self, raw_event: RawEvent) -> bytes:
        """Return the event's bytes with an id. A ping gets no id, so it is held back and stored with the next event."""
        event, raw = raw_event
        if type(event) is Ping:
            self._pings += _ID_LINE.sub(b"", raw)
            return b""
        if not self._pings:
            return self.numbered(raw)
        pings, self._pings = self._pings, bytearray()
        return bytes(pings) + self.numbered(raw)

    def numbered(self, frames: bytes) -> bytes:
        if b"\r" not in frames:
            if _USUAL_FRAME.fullmatch(frames):
                return self._with_id(frames)
            if _USUAL_FRAMES.fullmatch(frames):
                return b"".join(map(self._with_id, _USUAL_FRAME.findall(frames)))
        return _BLOCK.sub(self._number_block, frames)

    def _number_block(self, block: re.Match[bytes]) -> bytes:
        lines = _ID_LINE.sub(b"", block[0])
        # An id among comments would take effect before its event had come.
        return self._with_id(lines) if _DATA_LINE.search(lines) else lines

    def _with_id(self, lines: bytes) -> bytes:
        self.last_id += 1
        return b"id: %d\n%s" % (self.last_id, lines)


def events_after(last_id: int, events: bytes) -> bytes:
    """Return the part of `events` that starts with the event after `last_id`, which it must contain."""
    line = b"id: %d\n" % (last_id + 1)
    starts = (at + 1 for end in (b"\n", b"\r") if (at := events.find(end + line)) >= 0)
    return events[next(starts, 0) :]
