"""The two stall clocks."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tailrace.simulator import Reply, Simulator
from tests.support.frames import HELLO, HELLO_CUT, close_block, frame, open_block, open_tool, start
from tests.support.gateway.process import OUR_PING, Gateway, events_in
from tests.support.programs import wait_until

LIMITS = {"idle_timeout": 2.5, "progress_timeout": 3, "server_timeout": 3.5}
NO_SERVER_PROGRESS = "timeout_error", "The upstream stalled: it made no progress for 3.5 s (server_timeout)."
NO_PROGRESS = "timeout_error", "The upstream stalled: it made no progress for 3 s (progress_timeout)."


def only_pings_after(*frames):
    return Reply(body=b"".join([start(), *frames, OUR_PING]), fault=f"pings=0.1@{1 + len(frames)}")


THINKING = open_block(type="thinking", thinking="", signature="")
SILENCES = {fault: Reply(body=HELLO, fault=fault) for fault in ("wait", "stall@3", "stall@3.5")}
HEARTBEATS = {
    "pings": Reply(body=HELLO, fault="pings=0.1@3"),
    "comments": Reply(body=HELLO_CUT + b": alive\n\n" * 1000, pace=10),
    "unknown events": Reply(body=HELLO_CUT + frame("heartbeat") * 1000, pace=10),
}
UNSEEN_WORK = {
    "hidden thinking": only_pings_after(THINKING),
    "a long parameter": only_pings_after(open_tool()),
    "a compaction": only_pings_after(open_block(type="compaction", content=None)),
    "a server tool": only_pings_after(
        open_block(type="server_tool_use", id="srvtoolu_1", name="advisor", input={}), close_block()
    ),
}
OTHERS = {
    "steady progress": Reply(text="word " * 36, pace=10),
    "text after thinking": only_pings_after(THINKING, close_block(), open_block(1)),
    "silent after the stop reason": Reply(body=HELLO, fault="stall@6"),
    "not streamed": Reply(fault="wait"),
}


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """They all run at once, so the limits can be longer than a busy machine's pauses and the tests still be quick."""
    replies, asking = OTHERS | SILENCES | HEARTBEATS | UNSEEN_WORK, {}
    with (
        Simulator() as upstream,
        Gateway(
            tmp_path_factory.mktemp("gateway"), upstream.url, recovery="off", ping_interval=0.4, **LIMITS
        ) as gateway,
    ):
        with ThreadPoolExecutor(len(replies)) as threads:
            for name, reply in replies.items():
                upstream.queue(reply)
                asking[name] = threads.submit(gateway.ask, stream=name != "not streamed")
                wait_until(lambda: len(upstream.received) == len(asking))
        yield {
            name: SimpleNamespace(answer=asking[name].result(), received=received)
            for name, received in zip(replies, upstream.received, strict=True)
        }


@pytest.mark.parametrize("fault", SILENCES)
def test_a_silent_upstream_is_given_up_though_we_ping(calls, fault):
    answer = calls[fault].answer
    assert answer.error == ("timeout_error", "The upstream stalled: it sent nothing for 2.5 s (idle_timeout).")
    assert answer.ending == ("failed", "stall")
    assert OUR_PING in answer.body
    assert calls[fault].received.finished.wait(20)


@pytest.mark.parametrize("kind", HEARTBEATS)
def test_heartbeats_do_not_hide_a_stall(calls, kind):
    assert calls[kind].answer.error == NO_PROGRESS


@pytest.mark.parametrize("work", UNSEEN_WORK)
def test_work_that_shows_only_pings_has_the_servers_own_limit(calls, work):
    assert calls[work].answer.error == NO_SERVER_PROGRESS


def test_text_after_thinking_has_the_shorter_limit_again(calls):
    assert calls["text after thinking"].answer.error == NO_PROGRESS


def test_a_stream_that_makes_progress_outlasts_both_clocks(calls):
    answer = calls["steady progress"].answer
    assert answer.ending == ("complete", "complete")
    assert answer.record["duration_ms"] > 1000 * max(LIMITS.values())


def test_a_stall_after_the_stop_reason_still_gives_the_whole_message(calls):
    assert events_in(calls["silent after the stop reason"].answer.body.replace(OUR_PING, b"")) == events_in(HELLO)


def test_a_call_that_is_not_streamed_has_only_the_servers_own_limit(calls):
    answer = calls["not streamed"].answer
    assert (answer.status, answer.error, answer.ending) == (504, NO_SERVER_PROGRESS, ("failed", "stall"))
