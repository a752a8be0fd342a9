"""Attaching to a resumable stream in the middle, and the ids of its events."""

import pytest

import tailrace
from tailrace.simulator import Reply
from tailrace.types import ContentBlockDelta, MessageStop, TextDelta
from tests.client.support import question
from tests.support import frames
from tests.support.faulty_proxy import faulty_proxy
from tests.support.gateway.resumable import counting

FULL = Reply(thinking="Hm, hm.", text="One two three", tool_calls=[("look", {"at": "🌊"})])


@pytest.fixture
def client(make, gateway):
    return make.client(gateway.url, api_key=gateway.key, resumable=True)


def test_every_position_gives_the_rest_of_the_events_and_the_whole_message(client, upstream):
    upstream.queue(FULL)
    with client.stream(**question()) as stream:
        events, snapshots = [], [stream.current_message_snapshot]
        for event in stream:
            events.append(event)
            snapshots.append(stream.current_message_snapshot)
            assert stream.last_event_id == event.id == len(events)
    for position in range(len(events) + 1):
        with client.attach(stream.stream_id, after=position) as again:
            assert (again.last_event_id or 0, again.current_message_snapshot) == (position, snapshots[position])
            assert [(event.id, event) for event in again] == [(event.id, event) for event in events[position:]]
            assert (again.get_final_message(), again.last_event_id) == (snapshots[-1], len(events))


def test_an_id_is_no_part_of_an_events_json_or_equality_and_a_plain_stream_has_none(client):
    with client.stream(**question()) as resumable, client.stream(**question(resumable=False)) as plain:
        *_, last = resumable
        assert {event.id for event in plain} == {plain.last_event_id} == {None}
    assert (last.id > 1, last, last.to_dict()) == (True, MessageStop(), {"type": "message_stop"})


def test_the_text_goes_on_from_where_a_running_stream_was_left(client, upstream):
    upstream.queue(Reply(text="One two three", fault="stall@4"))
    with client.stream(**question()) as stream:
        assert next(stream.text_stream) == "One"
    with client.attach(stream.stream_id, after=f" {stream.last_event_id} ") as again:
        assert next(again.text_stream) == " two"
        upstream.release()
        assert (list(again.text_stream), again.get_final_text()) == ([" three"], "One two three")


def test_a_position_inside_a_character_loses_none_of_it(client, upstream):
    halves = [ContentBlockDelta(0, TextDelta(half)) for half in ("a\ud83c", "\udf0ab")]
    ending = [frames.close_block(), frames.end(), frames.STOP]
    upstream.queue(
        Reply(body=b"".join([frames.start(), frames.open_block(), *map(tailrace.encode_event, halves), *ending]))
    )
    with client.stream(**question()) as stream:
        assert next(stream.text_stream) == "a"
    with client.attach(stream.stream_id, after=stream.last_event_id) as again:
        assert list(again.text_stream) == ["🌊b"]


def test_a_connection_that_drops_before_and_after_the_position_repeats_nothing(make, client, gateway, upstream):
    upstream.queue(Reply(body=counting(40)))
    with client.stream(**question()) as stream:
        stream.until_done()
    with (
        faulty_proxy(gateway.url, [1200] * 20) as url,
        make.client(url, api_key=gateway.key).attach(stream.stream_id, after=20) as again,
    ):
        assert [event.id for event in again] == list(range(21, 46))


def test_a_position_that_a_running_stream_lacks_is_refused_at_once(client, upstream):
    upstream.queue(Reply(text="One two", fault="stall@3"))
    with client.stream(**question()) as stream:
        next(stream.text_stream)
    with pytest.raises(tailrace.BadRequestError, match="no event 9"), client.attach(stream.stream_id, after=9):
        pytest.fail("entered")
    for bad in (-1, 1.5, True, "x", "٣"):
        with pytest.raises(ValueError, match="after must be the id of an event"):
            client.attach(stream.stream_id, after=bad)

    client.cancel(stream.stream_id)
    for position, rest in ((3, [4]), (4, []), (5, [])):
        ids = []
        with client.attach(stream.stream_id, after=position) as again, pytest.raises(tailrace.StreamCancelled) as ended:
            ids.extend(event.id for event in again)
        assert (ids, ended.value.partial.text) == (rest, "One")


def test_a_backend_attaches_and_cancels_as_its_user(make, client, gateway, upstream):
    upstream.queue(Reply(text="One two", fault="stall@3"))
    with client.stream(**question(end_user="Zoë 7")) as stream:
        next(stream.text_stream)
    for_bob = make.client(gateway.url, api_key=gateway.key, end_user="bob")
    for other, given in ((client, {"end_user": "bob"}), (client, {"end_user": 7}), (for_bob, {})):
        with pytest.raises(tailrace.NotFoundError), other.attach(stream.stream_id, **given):
            pytest.fail("entered")
        with pytest.raises(tailrace.NotFoundError):
            other.cancel(stream.stream_id, **given)
        with pytest.raises(tailrace.NotFoundError):
            other.create_token(scope="read", stream=stream.stream_id, **given)
    # Either would come from a user who is not signed in, and must not mean every user.
    for nobody in (None, " "):
        with pytest.raises(ValueError, match="end_user"):
            client.attach(stream.stream_id, end_user=nobody)
        with pytest.raises(ValueError, match="end_user"):
            client.cancel(stream.stream_id, end_user=nobody)
        with pytest.raises(ValueError, match="end_user"):
            client.create_token(scope="read", stream=stream.stream_id, end_user=nobody)
        with pytest.raises(ValueError, match="end_user"):
            client.get_usage(end_user=nobody)

    token = client.create_token(scope="read", end_user=" Zoe\u0308 7").token
    with make.client(gateway.url, api_key=token).attach(stream.stream_id) as again:
        assert next(again.text_stream) == "One"
    assert for_bob.cancel(stream.stream_id, end_user="Zoë 7").outcome == "cancelled"
