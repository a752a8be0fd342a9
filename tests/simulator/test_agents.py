"""The official SDK's helpers run with nothing scripted: on the simulator, and through a gateway that mends a cut."""

import asyncio
import datetime
from types import SimpleNamespace
from typing import Annotated

import anthropic
import pytest
from pydantic import BaseModel, Field

from tailrace.simulator import Reply
from tailrace.testing import Gateway
from tests.simulator.support import THINKS, assistant, chat, request, streamed, user

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
TOOLS = [*({"name": name, "input_schema": {}} for name in ("get_weather", "lookUpOrderStatus")), SEARCH]
PAGES = [("Mills", "https://example.org/mills"), ("水車", "https://example.org/wheels")]


class Forecast(BaseModel):
    city: str
    day: datetime.date
    highs: list[Annotated[int, Field(ge=20, le=30)]] = Field(min_length=3)


FORECAST = Forecast(city="example", day=datetime.date(2026, 1, 1), highs=[20, 21, 22])


@pytest.fixture(scope="module")
def own_gateway():
    with Gateway() as gateway:
        yield gateway


@pytest.fixture(params=["directly", "cut behind a gateway"])
def route(request, own_gateway):
    simulator, is_cut = own_gateway.simulator, request.param != "directly"
    url, key = (own_gateway.url, own_gateway.key) if is_cut else (simulator.url, "any")
    before = len(own_gateway.records())
    yield SimpleNamespace(options={"base_url": url, "api_key": key, "max_retries": 0}, marker=" [cut]" * is_cut)
    assert [record["outcome"] for record in own_gateway.records()[before:]][:1] == ["recovered"] * is_cut


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_the_tool_runner_calls_a_tool_and_ends_with_parsed_output(route, is_async, stream):
    calls = []

    def get_weather(city: str, days: Annotated[int, Field(ge=3)]) -> str:
        """Look up the weather."""
        calls.append((city, days))
        return "Sunny"

    async def get_weather_async(city: str, days: Annotated[int, Field(ge=3)]) -> str:
        """Look up the weather."""
        return get_weather(city, days)

    asked = request(f"What's the weather in Paris? [use-tools]{route.marker}", stream=stream, output_format=Forecast)

    async def run():
        async with anthropic.AsyncAnthropic(**route.options) as client:
            tool = anthropic.beta_async_tool(get_weather_async, name="get_weather")
            return await client.beta.messages.tool_runner(**asked, tools=[tool]).until_done()

    if is_async:
        message = asyncio.run(run())
    else:
        with anthropic.Anthropic(**route.options) as client:
            message = client.beta.messages.tool_runner(**asked, tools=[anthropic.beta_tool(get_weather)]).until_done()
    assert (calls, message.stop_reason, message.parsed_output) == ([("example", 3)], "end_turn", FORECAST)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_parse_gives_the_model(route, is_async, stream):
    asked = request(f"Hello{route.marker}", output_format=Forecast, thinking=THINKS)
    if stream:
        # JSON that a plain reader already has cannot be continued, so it must be held back.
        asked["extra_headers"] = {"tailrace-recovery": "atomic"}

    async def run():
        async with anthropic.AsyncAnthropic(**route.options) as client:
            if not stream:
                return await client.messages.parse(**asked)
            async with client.messages.stream(**asked) as events:
                return await events.get_final_message()

    def run_sync():
        with anthropic.Anthropic(**route.options) as client:
            if not stream:
                return client.messages.parse(**asked)
            with client.messages.stream(**asked) as events:
                return events.get_final_message()

    assert (asyncio.run(run()) if is_async else run_sync()).parsed_output == FORECAST


@pytest.mark.parametrize("stream", [False, True])
def test_an_offered_search_is_run_cited_counted_and_taken_back(route, own_gateway, stream):
    first = user(f"Who built  the mill? [use-tools]{route.marker}")
    tools = [SEARCH | {"allowed_domains": ["example.org"]}]
    with anthropic.Anthropic(**route.options) as client:
        if stream:
            with client.messages.stream(**chat(first, tools=tools)) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**chat(first, tools=tools))
        again = client.messages.create(
            **chat(first, assistant(*message.content), user("And when? [use-tools]"), tools=tools)
        )
    call, result, text, *_ = message.content
    assert call.input == {"query": "Who built the mill?"}
    assert message.usage.server_tool_use.web_search_requests == 1
    assert result.content[0].url == text.citations[0].url == "https://example.org/simulated"
    assert again.content[0].input == {"query": "And when?"}


@pytest.mark.parametrize(
    ("found", "urls", "billed"),
    [
        ({"search_results": PAGES}, [url for _, url in PAGES], 1),
        ({"search_results": []}, [], 1),
        ({"search_error": "unavailable"}, None, 0),
    ],
)
def test_a_scripted_search_is_taken_back(client, tailrace_simulator, found, urls, billed):
    tailrace_simulator.queue(Reply(text="So it is.", cited=True, **found))
    message = client.messages.create(**request())
    call, result, text = message.content
    assert call.input == {"query": "Hello"}
    assert result.content.error_code == "unavailable" if urls is None else [one.url for one in result.content] == urls
    assert [citation.url for citation in text.citations or []] == (urls or [])[:1]
    assert getattr(message.usage.server_tool_use, "web_search_requests", 0) == billed
    client.messages.create(**chat(user("Hello"), assistant(call, result, text), user("More")))
    if urls:
        result.content.pop()
        with pytest.raises(anthropic.BadRequestError, match="cannot be modified"):
            client.messages.create(**chat(user("Hello"), assistant(call, result, text), user("More")))


@pytest.mark.parametrize("wrong", [{"search_results": ["ab"]}, {"search_results": [], "search_error": "unavailable"}])
def test_a_wrong_search_is_refused_where_it_is_written(wrong):
    with pytest.raises(ValueError, match="search_results"):
        Reply(**wrong)


@pytest.mark.parametrize(
    ("prompt", "choice", "expected"),
    [
        ("The WEATHER, and my orders' status", {"type": "auto"}, ["get_weather", "lookUpOrderStatus"]),
        ("Weather and order status", {"type": "auto", "disable_parallel_tool_use": True}, ["get_weather"]),
        ("Get my order", {"type": "auto"}, ["web_search"]),
        ("The weather", {"type": "none"}, []),
        ("Order status", {"type": "any"}, ["lookUpOrderStatus"]),
        ("The weather", {"type": "tool", "name": "web_search"}, ["web_search"]),
    ],
)
def test_the_question_and_the_tool_choice_decide_what_is_used(tailrace_simulator, prompt, choice, expected):
    tailrace_simulator.queue(Reply(use_tools=True))
    message = streamed(tailrace_simulator.url, prompt, tools=TOOLS, tool_choice=choice)
    assert [block.name for block in message.content if block.type.endswith("tool_use")] == expected
    assert message.stop_reason == ("end_turn" if expected in ([], ["web_search"]) else "tool_use")


@pytest.mark.parametrize(
    ("prompt", "choice", "expected"),
    [("The weather", "auto", "text"), ("Who built the mill?", "auto", "text"), ("Order status", "any", "get_weather")],
)
def test_the_question_picks_no_tool_unless_the_test_asks(tailrace_simulator, prompt, choice, expected):
    (block,) = streamed(tailrace_simulator.url, prompt, tools=TOOLS, tool_choice={"type": choice}).content
    assert getattr(block, "name", block.type) == expected
