"""The simulator as users' tests meet it: through the official SDK and the pytest fixture."""

import asyncio
import subprocess
import sys

import anthropic
import httpx2
import pytest

from tailrace.simulator import Reply
from tests.simulator.support import WORDS, request
from tests.support.isolation import environment

FULL = Reply(thinking="Let me look.", text="Looking.", tool_calls=[("search", {"query": "放水路 🌊"})])


def summary(message):
    thinking, text, call = message.content
    return thinking.thinking, text.text, call.name, call.input, message.stop_reason, message.usage.output_tokens


def test_the_sdk_reads_the_same_message_streaming_or_not(tailrace_simulator, client):
    tailrace_simulator.queue(FULL, FULL)
    with client.messages.stream(**request()) as stream:
        streamed = stream.get_final_message()
    expected = ("Let me look.", "Looking.", "search", {"query": "放水路 🌊"}, "tool_use", 7)
    assert summary(streamed) == summary(client.messages.create(**request())) == expected


def test_the_async_sdk_streams_text(tailrace_simulator):
    async def fragments():
        async with (
            anthropic.AsyncAnthropic(base_url=tailrace_simulator.url, api_key="any") as client,
            client.beta.messages.stream(**request()) as stream,
        ):
            return [text async for text in stream.text_stream]

    tailrace_simulator.queue(Reply(text=WORDS, fault="chunks=1"))
    assert asyncio.run(fragments()) == ["one", " two", " three"]


def test_counted_tokens_are_those_that_an_answer_reports(client):
    asked = {"model": "claude-sonnet-5", "messages": [{"role": "user", "content": "word " * 80}]}
    counted = client.messages.count_tokens(**asked).input_tokens
    assert counted == client.messages.create(**asked, max_tokens=5).usage.input_tokens
    assert 100 <= counted <= 110


def test_the_list_of_models_says_that_this_is_not_one(client):
    name = "Tailrace simulator (not a model)"
    assert [(model.id, model.display_name) for model in client.models.list()] == [("claude-simulated", name)]
    found = client.models.retrieve("claude-sonnet-5")
    assert (found.id, found.display_name) == ("claude-sonnet-5", name)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        ("http=429", anthropic.RateLimitError),
        ("hangup", anthropic.APIConnectionError),
        ("error@3", anthropic.APIStatusError),
        ("reset@3", (anthropic.APIConnectionError, httpx2.ReadError)),
    ],
)
def test_the_sdk_raises_on_a_fault(client, fault, raised):
    with pytest.raises(raised), client.messages.stream(**request(f"[fault:{fault}]")) as stream:
        stream.get_final_message()


def test_the_sdk_retries_into_the_next_queued_reply(tailrace_simulator, client):
    tailrace_simulator.queue(Reply(fault="http=529", headers={"retry-after-ms": "1"}), Reply(text=WORDS))
    assert client.with_options(max_retries=1).messages.create(**request()).content[0].text == WORDS
    assert len(tailrace_simulator.received) == 2


def test_another_project_gets_the_fixture_with_no_setup(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "def test_it(tailrace_simulator):\n    assert tailrace_simulator.url.startswith('http://127.0.0.1:')\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "-p", "no:hypothesispytest"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(tmp_path), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
