"""What each mode keeps back, and for how long."""

import pytest

from tests.support.driver import RESET, Run, request
from tests.support.frames import (
    HELLO,
    HELLO_FRAMES,
    PING,
    STOP,
    close_block,
    delta,
    end,
    open_block,
    open_tool,
    start,
    text,
    tool_input,
)

THINK = open_block(type="thinking", thinking="", signature="")
HIDDEN_THINKING = THINK + delta(type="thinking_delta", thinking="") + delta(type="signature_delta", signature="s")
CALL = open_tool() + tool_input('{"table":') + tool_input('"users"}')


@pytest.mark.parametrize("mode", ["off", "safe", "continue"])
def test_each_piece_of_text_goes_out_with_the_bytes_that_bring_it(mode):
    run = Run(mode)
    for count, frame in enumerate(HELLO_FRAMES[:6], 1):
        run.feed(frame)
        assert count < 3 or run.stream == b"".join(HELLO_FRAMES[:count])


def test_off_holds_only_what_comes_before_the_first_block():
    run = Run("off")
    assert (run.feed(start(), PING), run.feed(THINK)) == (b"", start() + PING + THINK)


def test_safe_holds_what_shows_nothing_and_keeps_its_order():
    run, quiet = Run(), start() + HIDDEN_THINKING + PING + close_block() + open_block(1) + text("", 1)
    assert (run.feed(quiet), run.feed(text("Hi", 1))) == (b"", quiet + text("Hi", 1))


@pytest.mark.parametrize(
    "shown", [THINK + delta(type="thinking_delta", thinking="Hm"), CALL, open_tool() + close_block()]
)
def test_safe_holds_nothing_that_shows(shown):
    assert Run().feed(start() + shown) == start() + shown


def test_message_start_goes_out_with_the_headers_but_hidden_thinking_waits_30_seconds():
    run = Run()
    run.feed(start(), HIDDEN_THINKING)
    assert [run.ping(), run.wait(29.9), run.wait(0.1)] == [start(), b"", HIDDEN_THINKING]
    assert run.feed(close_block()) == close_block()


def test_continue_holds_a_tool_call_until_it_closes():
    run = Run("continue")
    assert [run.feed(start(), CALL), run.wait(200), run.feed(close_block())] == [
        b"",
        b"",
        start() + CALL + close_block(),
    ]


@pytest.mark.parametrize(
    ("eager", "betas", "held"),
    [(True, "", False), (None, "a,fine-grained-tool-streaming-2025-05-14", False), (None, "", True)],
)
def test_a_tool_that_asked_for_eager_streaming_is_not_held(eager, betas, held):
    tools = [{"name": "other", "eager_input_streaming": True}, {"name": "drop_table", "eager_input_streaming": eager}]
    assert (Run("continue", request(tools=tools), betas=betas).feed(start(), CALL) == b"") == held


def test_atomic_holds_everything_until_the_message_is_whole():
    run = Run("atomic")
    assert (run.feed(HELLO), run.ping()) == (b"", b"")
    assert run.attempts([]).stream == HELLO


@pytest.mark.parametrize("mode", ["continue", "atomic"])
def test_a_long_hold_ends_at_max_hold_counted_across_attempts_and_the_stream_goes_on_live(mode):
    run = Run(mode, max_hold=100, retry_delay=1)
    run.feed(start(), CALL)
    run.wait(60)
    assert run.attempt(RESET)
    assert [run.feed(start(), CALL), run.wait(38), run.wait(1)] == [b"", b"", start() + CALL]
    assert run.feed(tool_input(" ")) == tool_input(" ")


@pytest.mark.parametrize("mode", ["continue", "atomic"])
def test_a_hold_ends_at_the_byte_cap(mode):
    run, large = Run(mode, max_hold_size=2000), tool_input("x" * 2000)
    assert [run.feed(start(), open_tool()), run.feed(large)] == [b"", start() + open_tool() + large]
    assert not run.attempt(RESET)


def test_atomic_that_has_gone_live_makes_no_approximate_join():
    run = Run("atomic", max_hold=1)
    run.feed(*HELLO_FRAMES[:3])
    run.wait(1)
    assert run.attempts([RESET]).fault


def test_a_driver_that_ticks_when_told_is_never_late_for_a_hold():
    run = Run(max_hold=5)
    wake_at = run.machine.tick(0)
    run.now = 1
    run.feed(start(), THINK)
    assert (wake_at, run.machine.tick(wake_at)) == (5, 6)


def test_a_clean_pause_is_not_a_cut():
    paused = start() + open_block() + text("Hel") + close_block(incomplete=True) + end("server_timeout") + STOP
    for mode in ("safe", "continue", "atomic"):
        assert Run(mode, request(resumption={"type": "enabled"})).attempts(paused).stream == paused


def test_a_long_hold_is_timed_afresh_once_a_continuation_has_delivered_text():
    run, said = Run("continue", max_hold=100), start() + open_block() + text("Let me look.") + close_block()
    assert run.attempt(said, open_tool(1), RESET)
    run.wait(99)
    assert b"Here" in run.feed(start(), open_block(), text("Here"), close_block())
    assert (run.feed(open_tool(1), tool_input("{", 1)), run.wait(99)) == (b"", b"")
