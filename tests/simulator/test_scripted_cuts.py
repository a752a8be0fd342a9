"""A queued answer that is cut is finished with its own words."""

import pytest

import tailrace
from tailrace.simulator import Reply, Simulator
from tests.simulator.support import (
    OLD_MODEL,
    THINKS,
    answered,
    assistant,
    chat,
    fetch,
    read_events,
    request,
    streamed,
    user,
)

TEXT = "The tailrace carries the water away from the wheel, and back to the river below the old mill at last."
CALL = ("open_gate", {"gate": "north", "height": 12})


def recovered(simulator, prompt="Hello", **changes):
    with (
        tailrace.Client(base_url=simulator.url, api_key="any", retry_delay=0.001) as client,
        client.stream(**request(prompt, **changes)) as stream,
    ):
        message = stream.get_final_message()
    return message.text, [(block.name, block.input) for block in message.content if block.type == "tool_use"]


@pytest.mark.parametrize("model", [OLD_MODEL, "claude-sonnet-5"])
@pytest.mark.parametrize(
    "fault", ["close@1", "close@6", "close@14", "error@14", "reset@14", "http", "hangup", "cut", "cut=tool"]
)
def test_the_rest_has_its_text_and_its_calls(tailrace_simulator, fault, model):
    tailrace_simulator.queue(Reply(text=TEXT, tool_calls=[CALL], fault=fault))
    assert recovered(tailrace_simulator, model=model) == (TEXT, [CALL])
    assert len(tailrace_simulator.received) == 2
    assert "simulator" in streamed(tailrace_simulator.url).text


def test_it_is_finished_after_a_marker_and_after_more_failures(tailrace_simulator):
    tailrace_simulator.queue(Reply(text=TEXT, thinking="Let me see."), Reply(status=529), Reply(fault="hangup"))
    with tailrace.Client(base_url=tailrace_simulator.url, api_key="any", retry_delay=0.001, max_retries=3) as client:
        assert client.create(**request("[cut]", thinking=THINKS)).text == TEXT
    assert len(tailrace_simulator.received) == 4


def test_it_is_finished_after_the_client_has_left(tailrace_simulator):
    tailrace_simulator.queue(Reply(text=TEXT, fault="stall@6"))
    with answered(tailrace_simulator.url) as response:
        read_events(response, 6)
    assert tailrace_simulator.received[0].finished.wait(10)
    assert streamed(tailrace_simulator.url).text == TEXT


def test_a_queued_continuation_comes_first(tailrace_simulator):
    tailrace_simulator.queue(Reply(text="one two three", fault="close@3"), Reply(text=" and so on"))
    assert recovered(tailrace_simulator, model=OLD_MODEL) == ("one and so on", [])
    assert "simulator" in streamed(tailrace_simulator.url).text


def test_cut_is_finished_before_the_queue_moves_on(tailrace_simulator):
    tailrace_simulator.queue(Reply(text=TEXT, fault="cut"), Reply(text=TEXT.upper(), fault="CUT"), Reply(text="Last"))
    assert [recovered(tailrace_simulator)[0] for _ in range(3)] == [TEXT, TEXT.upper(), "Last"]
    assert len(tailrace_simulator.received) == 5


def test_another_conversation_or_a_new_turn_does_not_get_the_rest(tailrace_simulator):
    tailrace_simulator.queue(Reply(text=TEXT, fault="close@6"))
    fetch(tailrace_simulator.url, request(stream=True))
    for other in (request("Goodbye"), chat(user("Hello"), assistant("Other words"), user("Go on"))):
        assert "simulator" in streamed(tailrace_simulator.url, **other).text
    assert streamed(tailrace_simulator.url).text == TEXT


def test_a_default_reply_with_cut_cuts_each_answer_once():
    with Simulator(Reply(text=TEXT, fault="cut")) as simulator:
        assert [recovered(simulator)[0] for _ in range(2)] == [TEXT, TEXT]
        assert len(simulator.received) == 4


@pytest.mark.parametrize("fault", ["cut=middle", "cut@5"])
def test_a_wrong_cut_is_refused_with_an_example(fault):
    with pytest.raises(ValueError, match="write it like cut=tool"):
        Reply(fault=fault)


@pytest.mark.parametrize(("error", "counted"), [(None, 1), ("unavailable", 0)])
def test_a_continued_answer_counts_a_search_before_the_cut_unless_it_failed(tailrace_simulator, error, counted):
    tailrace_simulator.queue(Reply(text=TEXT, search="mills", search_error=error, fault="cut"))
    asked = request(tools=[{"type": "web_search_20250305", "name": "web_search"}])
    with (
        tailrace.Client(base_url=tailrace_simulator.url, api_key="any", retry_delay=0.001) as client,
        client.stream(**asked) as stream,
    ):
        message = stream.get_final_message()
    searches = (message.usage.server_tool_use or {}).get("web_search_requests", 0)
    assert (message.text, searches, len(tailrace_simulator.received)) == (TEXT, counted, 2)
