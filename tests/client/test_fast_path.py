"""Plain deltas skip the full reader, and nothing but the time shows it."""

import asyncio

import httpx2
import pytest

import tailrace
from tests.client.support import NOWHERE, Canned, question
from tests.support import frames
from tests.support.driver import PREFILL_MODEL

HEAD = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":'
OPENING, ENDING = [frames.start(), frames.open_block()], [frames.close_block(), frames.end(), frames.STOP]


def delta(string, tail=b"}}\n\n", head=HEAD):
    return head + string + tail


ODD_FRAMES = {
    "escapes": [delta(rb'"\"}}\n\n\\\u00e9\ud83c\udf0a\/"')],
    "no text": [delta(b'""')],
    "padding": [delta(b'"x"', b"}" + b" " * size + b"}\n\n") for size in (1, 15, 200)],
    "spaces": [frames.text("世界")] * 3,
    "a split character": [delta(rb'"\ud83c"'), delta(rb'"\udf0a"')],
    "half a character": [delta(rb'"\ud83c"')],
    "split UTF-8": [delta(b'"\xc3"'), delta(b'"\xa9"')],
    "a bad escape": [delta(rb'"\x"')],
    "an escaped end": [delta(rb'"x\"')],
    "one quote": [delta(b'"')],
    "a control character": [delta(b'"\t"')],
    "a line feed": [delta(b'"a\nb"')],
    "a carriage return": [delta(b'"a\rb"')],
    "a line end before the string": [delta(b'\n"x"')],
    "no head": [b'"x"}}\n\n', b'x"}}\n\n'],
    "no blank line": [delta(b'"x"', b"}}\n")],
    "two strings": [delta(b'"x""y"')],
    "a number": [delta(b"1")],
    "another field": [delta(b'"x","more":"y"')],
    "a replayed delta": [delta(b'"x"', b'},"replayed":true}\n\n')] * 3,
    "another block": [delta(b'"x"', head=HEAD.replace(b"0", b"1"))] * 2,
    "another kind": [delta(b'"x"', head=HEAD.replace(b'"text', b'"thinking'))] * 2,
    "another kind's field": [delta(b'"x"', head=HEAD.replace(b'"text"', b'"thinking"'))] * 2,
    "a ping": [frames.PING],
    "a closed block": [frames.close_block()],
    "an error": [frames.error()],
}
READERS = {
    "message": lambda stream: [stream.get_final_message()],
    "text": lambda stream: stream.text_stream,
    "events": lambda stream: stream,
}


def outcome(chunks, reader, recovery):
    seen, problem, http = [], None, httpx2.Client(transport=Canned(chunks))
    with tailrace.Client(api_key="dummy", http_client=http, recovery=recovery, max_retries=0) as client:
        stream = client.stream(**question())
        try:
            for item in READERS[reader](stream):
                seen.append((item, stream.current_message_snapshot))
        except tailrace.StreamError as error:
            problem = type(error), str(error), error.partial
    return seen, problem, stream.usage


@pytest.mark.parametrize("recovery", ["off", "atomic"])
@pytest.mark.parametrize("name", ODD_FRAMES)
def test_an_odd_frame_among_plain_deltas_is_read_as_the_full_reader_reads_it(name, recovery):
    body = b"".join(chunks := [*OPENING, *[delta(b'"a"')] * 3, *ODD_FRAMES[name], *[delta(b'"b"')] * 3, *ENDING])
    in_halves = [half for chunk in chunks for half in (chunk[:3], chunk[3:])]
    for reader in READERS:
        expected = outcome(in_halves, reader, recovery)
        assert outcome(chunks, reader, recovery) == expected
        assert outcome(map(bytearray, chunks), reader, recovery) == expected
        assert outcome([body], reader, recovery) == expected


@pytest.mark.parametrize("reader", ["message", "text"])
def test_a_cut_is_continued_from_all_the_text_so_far(make, reader):
    cut = [*OPENING, *map(frames.text, ["One", ", two", ", three"])]
    canned = Canned(cut, [*OPENING, *map(frames.text, [", four", ", five"]), *ENDING])
    with make.client(None, canned).stream(**question(model=PREFILL_MODEL)) as stream:
        text = stream.get_final_text() if reader == "message" else "".join(stream.text_stream)
    assert canned.asked[1]["messages"][-1]["content"] == "One, two, three"
    assert text == stream.current_message_snapshot.text == "One, two, three, four, five"


def test_ways_of_reading_can_take_turns(make):
    thoughts = [frames.delta(1, type="thinking_delta", thinking=word) for word in "xyz"]
    thinking = [frames.close_block(), frames.open_block(1, type="thinking", thinking=""), *thoughts]
    body = [*OPENING, *map(frames.text, "abcde"), *thinking, frames.close_block(1), frames.end(), frames.STOP]
    with make.client(None, Canned(body)).stream(**question()) as stream:
        texts = stream.text_stream
        assert [next(texts), next(texts), next(stream).delta.text, next(texts)] == list("abcd")
        assert [next(stream).type for _ in range(4)][-1] == "content_block_delta"
        assert list(texts) == []
        text, thought = stream.get_final_message().content
    assert (text.text, thought.thinking) == ("abcde", "xyz")


def test_text_that_is_read_after_relayed_frames_goes_to_its_own_block():
    second = [frames.open_block(1), *(frames.delta(1, type="text_delta", text=word) for word in "xyz")]
    body = [*OPENING, *map(frames.text, "ab"), frames.close_block(), *second, frames.close_block(1), *ENDING[1:]]

    async def read():
        http = httpx2.AsyncClient(transport=Canned(body))
        async with tailrace.AsyncClient(api_key="dummy", http_client=http) as client:
            stream = client.stream(**question())
            texts, relayed = [await anext(stream.text_stream)], stream.frames()
            while second[1] not in await anext(relayed):
                pass
            texts += [text async for text in stream.text_stream]
            return texts, [block.text for block in stream.current_message_snapshot.content]

    assert asyncio.run(read()) == (["a", "y", "z"], ["ab", "xyz"])


def test_the_time_that_deltas_took_to_come_is_no_stall(make, clock):
    def slowly():
        clock.now += 500
        return frames.text("a")

    canned = Canned([*OPENING, *[slowly] * 5, frames.PING, *ENDING])
    assert make.client(None, canned, recovery="off").stream(**question()).get_final_text() == "aaaaa"


CALL = [frames.start(), frames.open_tool(), *map(frames.tool_input, ['{"a":', '"b', "c", "d"])]
END_OF_CALL = [frames.tool_input('"}'), frames.close_block(), frames.end("tool_use"), frames.STOP]


@pytest.mark.parametrize(("size", "seconds"), [(1, 11), (16 * 1024 * 1024, 0)])
def test_a_held_call_goes_out_with_the_delta_that_passes_a_limit(make, clock, size, seconds):
    def last():
        clock.now += seconds
        return frames.tool_input("e" * size)

    rest = iter(END_OF_CALL)
    with make.client(None, Canned([*CALL, last, *[rest.__next__] * 4]), max_hold=10).stream(**question()) as stream:
        assert [next(stream).type for _ in range(7)][2:] == ["content_block_delta"] * 5
        assert list(rest) == END_OF_CALL


def test_a_call_that_is_cut_after_its_hold_would_have_ended_is_still_dropped(make, clock):
    def cut():
        yield from CALL
        clock.now += 11

    with make.client(None, Canned(cut(), CALL + END_OF_CALL), max_hold=10).stream(**question()) as stream:
        assert [block.input for block in stream.get_final_message().content] == [{"a": "bcd"}]


def test_the_deltas_of_a_held_call_keep_the_sdk_pinged_and_count_as_progress(make, clock):
    def slowly():
        clock.now += 10
        return frames.tool_input("e")

    http = make.plain(Canned([*CALL, *[slowly] * 6, frames.PING, *END_OF_CALL]), progress_timeout=5, server_timeout=5)
    body = http.post(f"{NOWHERE}/v1/messages", json=question(stream=True)).content
    assert (body.count(b"event: ping"), tailrace.assemble([body]).content[0].input) == (3 + 1, {"a": "bcdeeeeee"})


def test_the_usage_counts_each_delta_of_a_held_call_once():
    def output_tokens(look):
        def chunks():
            yield from [*CALL, frames.tool_input("e" * 3000)]
            seen.extend([stream.usage.output_tokens] if look else [])

        seen, http = [], httpx2.Client(transport=Canned(chunks()))
        stream = tailrace.Client(api_key="dummy", http_client=http, max_retries=0).stream(**question())
        with pytest.raises(tailrace.IncompleteStream):
            stream.until_done()
        return [*seen, stream.usage.output_tokens]

    [total] = output_tokens(look=False)
    assert output_tokens(look=True) == [total, total]
    assert 500 < total < 1500
