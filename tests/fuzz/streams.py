"""Oracles for SSE, the event reader's fast paths and saved streams."""

import re

import tailrace
from tailrace.protocol.stream.fast_path import events_in
from tailrace.protocol.stream.reader import EventReader
from tailrace.protocol.wire.sse import BOM, EventTooLarge
from tailrace.recordings.saved_stream import paragraphs, read_saved_response
from tests.fuzz.splitting import chance_for, pieces_of


def by_the_standard(stream):
    """WHATWG's steps, on the whole stream at once."""
    events, name, data, last_id = [], b"", [], b""
    for line in re.split(rb"\r\n|\n|\r", stream.removeprefix(BOM))[:-1]:
        field, value = re.fullmatch(rb"([^:]*):? ?(.*)", line).groups()
        if not line:
            if data:
                events.append(
                    (name.decode(errors="replace") or "message", b"\n".join(data), last_id.decode(errors="replace"))
                )
            name, data = b"", []
        elif field == b"data":
            data.append(value)
        elif field == b"event":
            name = value
        elif field == b"id" and b"\0" not in value:
            last_id = value
    return events


def decoded(chunks, *limit):
    decoder, frames = tailrace.SSEDecoder(*limit), []
    try:
        for chunk in chunks:
            frames += decoder.feed(chunk)
    except EventTooLarge as error:
        return [(frame.event, frame.data, frame.id) for frame in frames + error.frames], None
    raw = b"".join(frame.raw for frame in frames) + decoder.filler + decoder.unfinished
    return [(frame.event, frame.data, frame.id) for frame in frames], (raw, decoder.retry, decoder.repairs)


def check_sse(data):
    chance = chance_for(data)
    chunks, limit = pieces_of(data, chance), chance.randint(1, 200)
    events, (raw, _, repairs) = whole = decoded([data])
    assert events == by_the_standard(data)
    assert repairs or raw == data
    split_events, (split_raw, *rest) = decoded(chunks)
    assert (split_events, *rest) == (events, *whole[1][1:])
    assert repairs or split_raw == data
    (capped, ending), (split_capped, split_ending) = decoded([data], limit), decoded(chunks, limit)
    assert (capped, ending is None) == (split_capped, split_ending is None)
    assert capped == events[: len(capped)]


def plainly(reader, chunks):
    for chunk in chunks:
        yield from reader.feed(chunk)


def in_batches(reader, chunks):
    for chunk in chunks:
        yield from reader.feed_batched(chunk)


def in_fast_paths(reader, chunks):
    fast_path = None
    for chunk in chunks:
        fragment = fast_path and fast_path.take_fragment(chunk)
        as_fragment = fragment is not None and [(fast_path.take_unreported(), chunk)]
        if fast_path and (taken := as_fragment or fast_path.take(chunk)):
            fast_path.take_unreported()
            yield from taken
            continue
        last = None
        for last in reader.feed_batched(chunk):
            yield last
        fast_path = reader.fast_path_after(last) if last else None


def read(way, chunks, limit):
    reader, raw_events, fault = EventReader(limit), [], None
    try:
        raw_events.extend(way(reader, chunks))
        raw_events += reader.close()
    except tailrace.StreamError as error:
        fault = type(error), str(error)
    events = [event.to_dict() for raw_event in raw_events for event in events_in(raw_event)]
    return events, fault, reader.repairs, b"".join(raw for _, raw in raw_events)


def check_reader(data):
    chance = chance_for(data)
    limit, by_event = chance.choice([400, 2**20]), list(paragraphs(data))
    for chunks in ([data], by_event, pieces_of(data, chance)):
        plain = read(plainly, chunks, limit)
        if chunks == [data]:
            whole = plain
        assert plain[:2] == whole[:2]
        fast = read(in_fast_paths if chunks is by_event else in_batches, chunks, limit)
        # After a fault, the repairs depend on how far the decoder had read ahead.
        assert (fast[:2], fast[3]) == (plain[:2], plain[3])
        assert plain[1] or fast[2] == plain[2] == whole[2]
    # Whatever the reader lets through as a whole message, a relay's caller can read too.
    if not whole[1]:
        assert read(plainly, [whole[3]], 2**20)[1] is None
    tailrace.check_stream([data])


def check_capture(data):
    assert b"".join(raw_events := list(paragraphs(data))) == data
    decoder = tailrace.SSEDecoder()
    assert all(len(decoder.feed(raw_event)) <= 1 for raw_event in raw_events)
    try:
        capture = read_saved_response(data)
    except tailrace.ProtocolError:
        assert b"\0" in data
        return
    rest = b"".join(data.removeprefix(BOM).splitlines(keepends=True)[capture.first_line - 1 :])
    assert capture.body in (rest, rest + b"\n", rest + b"\n\n")
    saved, closed = by_the_standard(rest), by_the_standard(capture.body)
    assert closed[: len(saved)] == saved
    assert len(closed) == len(saved) + (capture.body != rest)
