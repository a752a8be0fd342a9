import json
import os
import pty
import re
import signal
import socket
import subprocess
import tty
from contextlib import contextmanager, suppress

import psutil
import pytest

from tailrace.simulator import Reply
from tests import fixtures
from tests.support import forks, frames
from tests.support.isolation import environment, require_loopback_url
from tests.support.programs import TAILRACE, run_tailrace, wait_until

WEATHER = {"name": "weather", "description": "Météo", "input_schema": {"type": "object"}}
TOOL_CALL = Reply(replay=fixtures.FOLDER / "tool_call.sse")
HELLO_SUMMARY = "[claude-sonnet-5, end_turn, 12 input tokens, 5 output tokens, T s to first token]\n"


def steady(output):
    """Without the parts that differ from run to run."""
    return re.sub(r"req_sim_\w+", "ID", re.sub(r"\d+\.\d\d s to first", "T s to first", output))


@pytest.fixture
def variables(tailrace_simulator):
    return {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": tailrace_simulator.url}


@pytest.fixture
def ask(tailrace_simulator, tmp_path, variables):
    def run(*arguments, reply=None, **changes):
        tailrace_simulator.queue(reply or Reply(body=frames.HELLO))
        done = run_tailrace("ask", *arguments, home=tmp_path, **variables | changes)
        return done.returncode, done.stdout, steady(done.stderr)

    return run


@pytest.fixture
def start(tailrace_simulator, tmp_path, variables):
    @contextmanager
    def started(reply, *arguments, **streams):
        tailrace_simulator.queue(reply)
        env = environment(tmp_path, TERM="xterm", **variables)
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        with forks.start([*TAILRACE, "ask", *arguments], env=env, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    return started


@pytest.fixture
def on_terminal(start):
    def run(reply, *arguments):
        screen, device = pty.openpty()
        tty.setraw(device)
        shown = b""
        with start(reply, *arguments, stdin=device, stdout=device, stderr=device) as process:
            os.close(device)
            # Linux reports the end of a terminal as an error.
            with suppress(OSError):
                while more := os.read(screen, 4096):
                    shown += more
            os.close(screen)
            return process.wait(20), steady(shown.decode())

    return run


def test_piped_output_is_the_text_alone_and_the_rest_goes_to_stderr(ask):
    assert ask("Drop it", reply=TOOL_CALL) == (
        0,
        "I'll start with a dry run.\n",
        "[thinking]\n"
        "  Dropping a table is risky, so try it first.\n"
        "[tool_use: drop_table]\n"
        '  {"table": "users", "dry_run": true}\n'
        "[claude-sonnet-5, tool_use, 380 input tokens, 64 output tokens, T s to first token]\n",
    )


def test_a_terminal_shows_thinking_and_tool_calls_apart_from_the_text(on_terminal):
    dim, cyan = "\x1b[2m{}\x1b[0m".format, "\x1b[36m{}\x1b[0m".format
    lines = [
        cyan("[thinking]"),
        dim("  Dropping a table is risky,") + dim(" so try it first."),
        "I'll start with a dry run.",
        cyan("[tool_use: drop_table]"),
        dim('  {"table": "users", "dry_run": true}'),
        dim("[claude-sonnet-5, tool_use, 380 input tokens, 64 output tokens, T s to first token]"),
    ]
    assert on_terminal(TOOL_CALL, "Drop it") == (0, "\n".join(lines) + "\n")


def test_nothing_in_a_stream_can_drive_the_terminal(on_terminal):
    hostile = "\x1b]0;title\x07\x9b2J\r[red]"
    reply = Reply(thinking=hostile, text=hostile, tool_calls=[(hostile, {"a": "\x9b"})])
    code, shown = on_terminal(reply, "Hello", "--model", hostile)
    lines = re.sub(r"\x1b\[(0|2|36)m", "", shown).split("\n")
    safe = r"\x1b]0;title\x07\x9b2J\r[red]"
    assert (code, lines[:5]) == (0, ["[thinking]", f"  {safe}", safe, f"[tool_use: {safe}]", r'  {"a": "\x9b"}'])
    assert lines[5].startswith(f"[{safe}, tool_use, ")


def test_a_terminal_is_not_waited_on_for_a_missing_prompt(on_terminal):
    line = "tailrace: there is no prompt; give one as the argument or on standard input\n"
    assert on_terminal(Reply()) == (2, line)


def test_text_is_shown_before_the_stream_ends_and_the_ending_is_enough(start, tailrace_simulator):
    with start(Reply(body=frames.HELLO, fault="stall@3,stall@7"), "Hello") as process:
        assert process.stdout.read(7) == b"Hello, "
        tailrace_simulator.release()
        assert (process.stdout.read().decode(), process.wait(20)) == ("世界\n", 0)


def test_an_interrupt_closes_the_stream_quietly(start, tailrace_simulator):
    with start(Reply(body=frames.HELLO, fault="stall@3"), "Hello") as process:
        assert process.stdout.read(7) == b"Hello, "
        # Python misses a signal that comes just as a read begins.
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
        process.send_signal(signal.SIGINT)
        assert (process.wait(20), process.stderr.read()) == (130, b"")
    assert tailrace_simulator.received[0].finished.wait(20)


def test_a_reader_that_leaves_ends_it_quietly(start, tailrace_simulator):
    with start(Reply(body=frames.HELLO, fault="stall@3"), "Hello") as process:
        assert process.stdout.read(7) == b"Hello, "
        process.stdout.close()
        tailrace_simulator.release()
        assert (process.wait(20), process.stderr.read()) == (1, b"")


def test_every_flag_reaches_the_request(ask, tailrace_simulator, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([WEATHER], ensure_ascii=False), encoding="utf-8-sig")
    flags = ["--model", "claude-opus-5-6", "--max-tokens", 99, "--system", "Be brief.", "--think"]
    flags += ["--tools", "tools.json", "--base-url", f"{tailrace_simulator.url}/v1/"]
    done = ask("Rain?", *flags, ANTHROPIC_BASE_URL="unused", ANTHROPIC_API_KEY=" dummy\r\n")
    assert done == (0, "Hello, 世界\n", HELLO_SUMMARY)
    [received] = tailrace_simulator.received
    assert (received.path, received.headers["x-api-key"]) == ("/v1/messages", "dummy")
    assert received.json() == {
        "model": "claude-opus-5-6",
        "max_tokens": 99,
        "stream": True,
        "system": "Be brief.",
        "thinking": {"type": "adaptive", "display": "summarized"},
        "tools": [WEATHER],
        "messages": [{"role": "user", "content": "Rain?"}],
    }


@pytest.mark.parametrize(("arguments", "tools"), [(["-"], WEATHER), ([], {"model": "unused", "tools": [WEATHER]})])
def test_the_prompt_may_be_piped_and_tools_need_not_be_a_list(ask, tailrace_simulator, tmp_path, arguments, tools):
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    assert ask(*arguments, "--tools", "tools.json", stdin="放水路?\n".encode())[0] == 0
    assert tailrace_simulator.received[0].json() == {
        "model": "claude-sonnet-5-6",
        "max_tokens": 16000,
        "stream": True,
        "tools": [WEATHER],
        "messages": [{"role": "user", "content": "放水路?\n"}],
    }


def test_a_character_split_across_deltas_and_chunks_is_joined(ask):
    halves = frames.HELLO.replace(b"Hello, ", rb"\ud83c").replace("世界".encode(), r"\udf0a 世界".encode())
    assert ask("Hello", reply=Reply(body=halves, fault="chunks=1,gzip")) == (0, "🌊 世界\n", HELLO_SUMMARY)


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("close@3.5", "the stream ended inside block 0 (text)"),
        ("reset@3", "the stream ended inside block 0 (text): connection reset by peer"),
        ("error@3", "overloaded_error: The simulator was asked to fail."),
    ],
)
def test_a_broken_stream_keeps_its_text_and_fails_with_one_line(ask, fault, why):
    line = f"tailrace: the answer is not whole: {why} (request ID)\n"
    assert ask("Hello", "--recovery", "safe", reply=Reply(body=frames.HELLO, fault=fault)) == (1, "Hello, \n", line)


@pytest.mark.parametrize("flags", [(), ("--recovery", "continue")])
def test_a_cut_answer_is_finished_and_the_last_line_says_how(ask, tailrace_simulator, flags):
    text = "One two three four five six seven eight."
    tailrace_simulator.queue(Reply(text=text, fault="close@8"))
    code, printed, last_line = ask("Hello", *flags, reply=Reply(text=text))
    assert (code, printed) == (0, f"{text}\n")
    assert last_line.endswith("first token, 2 attempts, tokens partly estimated, text joined approximately]\n")


def test_thinking_that_was_cut_is_marked_as_void(ask, tailrace_simulator):
    tailrace_simulator.queue(Reply(thinking="One two three", text="Lost", fault="close@4"))
    code, printed, details = ask("Hello", "--think", reply=Reply(thinking="Again", text="Yes"))
    assert (code, printed) == (0, "Yes\n")
    assert details.startswith(
        "[thinking]\n  One two\n[the answer broke; the thinking above is void]\n[thinking]\n  Again\n"
    )


def test_a_terminal_marks_the_text_that_a_rewind_takes_back(on_terminal, tailrace_simulator):
    tailrace_simulator.queue(Reply(body=frames.HELLO_CUT + frames.text("?").replace(b"?", rb"\ud83c")))
    code, shown = on_terminal(Reply(body=frames.HELLO), "Hello", "--rewind")
    lines = re.sub(r"\x1b\[\d+m", "", shown).split("\n")
    assert (code, lines[:3]) == (0, ["Hello, ", "[the answer broke; everything above is taken back]", "Hello, 世界"])


@pytest.mark.parametrize(("ending", "code"), [([frames.close_block(2), frames.end(), frames.STOP], 0), ([], 1)])
def test_a_pipe_never_gets_text_that_is_taken_back(ask, ending, code):
    kept = [*frames.HELLO_FRAMES[:5], frames.open_block(1), frames.text("Lost", 1), frames.frame("rewind", index=1)]
    rest = [frames.open_tool(1), frames.close_block(1), frames.open_block(2), frames.text("Bye", 2), *ending]
    done = ask("Hello", "--rewind", reply=Reply(body=b"".join(kept + rest), headers={"tailrace-request-id": "trq_1"}))
    assert done[:2] == (code, "Hello, 世界\nBye\n")
    assert done[2].startswith('[the answer broke; what came after "Hello, 世界" is taken back]\n')


@pytest.mark.parametrize("timeout", [0.05, "50ms"])
def test_silence_ends_at_the_idle_timeout(ask, tailrace_simulator, timeout):
    line = f"tailrace: no answer from {tailrace_simulator.url}: nothing came within --idle-timeout\n"
    assert ask("Hello", "--idle-timeout", timeout, "--recovery", "off", reply=Reply(fault="wait")) == (1, "", line)


@pytest.mark.parametrize(
    ("ending", "code", "last_line"),
    [
        (
            [frames.close_block(), frames.end("max_tokens"), frames.STOP],
            0,
            HELLO_SUMMARY.replace("end_turn", "max_tokens"),
        ),
        ([], 1, "tailrace: the answer is not whole: the stream ended inside block 0 (tool_use) (request ID)\n"),
    ],
    ids=["closed", "cut"],
)
def test_half_a_tool_input_is_shown_as_invalid(ask, ending, code, last_line):
    stream = b"".join([frames.start(), frames.open_tool(), frames.tool_input('{"table": "us'), *ending])
    shown = '[tool_use: drop_table]\n[invalid input for drop_table: do not run this call]\n  {"table": "us\n'
    assert ask("Hello", "--recovery", "safe", reply=Reply(body=stream)) == (code, "", shown + last_line)


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply(fault="http=401"), "401: authentication_error: The simulator was asked to fail."),
        (
            Reply(status=307, body=b"", headers={"location": "/v1/messages"}),
            "307: api_error: HTTP 307: a redirect to /v1/messages, which is not followed",
        ),
    ],
    ids=["refusal", "redirect"],
)
def test_an_http_error_gives_one_line_and_no_second_request(ask, tailrace_simulator, reply, said):
    assert ask("Hello", reply=reply) == (1, "", f"tailrace: {tailrace_simulator.url} answered {said} (request ID)\n")
    assert len(tailrace_simulator.received) == 1


def test_the_line_names_a_last_attempt_that_failed_in_another_way(ask, tailrace_simulator):
    tailrace_simulator.queue(Reply(status=529, headers={"retry-after": "0"}))
    code, _, said = ask("Hello", reply=Reply(fault="http=401"))
    assert (code, "answered 529" in said, "; the last attempt: authentication_error" in said) == (1, True, True)


def test_an_unreachable_url_gives_one_line(ask):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = require_loopback_url(f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        assert ask("Hello", ANTHROPIC_BASE_URL=url) == (1, "", f"tailrace: no answer from {url}: connection refused\n")


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({"ANTHROPIC_API_KEY": ""}, "ANTHROPIC_API_KEY is not set; give it a gateway's key or a Claude API key"),
        ({"ANTHROPIC_API_KEY": "“dummy”"}, "ANTHROPIC_API_KEY holds a character that no key has; copy the key again"),
        (
            {"ANTHROPIC_BASE_URL": "localhost"},
            "ANTHROPIC_BASE_URL: expected a URL that starts with http:// or https://",
        ),
        ({"stdin": b"caf\xe9"}, "standard input is not UTF-8 text; save it as UTF-8"),
    ],
)
def test_bad_input_gives_one_line_and_sends_nothing(ask, tailrace_simulator, changes, line):
    assert (ask("-", **changes), tailrace_simulator.received) == ((2, "", f"tailrace: {line}\n"), [])


def test_a_mistyped_flag_is_not_taken_for_the_prompt(ask):
    assert ask("--thnk", stdin=b"Hello") == (2, "", "tailrace: there is no flag --thnk; see tailrace ask --help\n")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (None, "cannot read tools.json: No such file or directory"),
        ("[\n nope]", "tools.json is not valid JSON: Expecting value: line 2 column 2 (char 3)"),
        ('[{"name": "a"}, "b"]', 'tools.json: tool 2 is not an object with a "name"'),
    ],
)
def test_a_bad_tools_file_gives_one_line(ask, tmp_path, content, line):
    if content:
        (tmp_path / "tools.json").write_text(content)
    assert ask("Hello", "--tools", "tools.json") == (2, "", f"tailrace: {line}\n")
