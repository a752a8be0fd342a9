"""Tools that were written for the official SDK, and the advice for functions that cannot be tools as they are."""

from typing import Annotated
from unittest.mock import Mock

import anthropic
import msgspec
import pydantic
import pytest
from anthropic.tools import ToolError
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool

import tailrace
from tailrace.simulator import Reply
from tests.client.support import question

BLOCKS = [{"type": "text", "text": "No such city"}]


@anthropic.beta_tool(strict=True)
def weather(city: str, days: Annotated[int, pydantic.Field(ge=1)] = 1) -> str:
    """Forecast the weather."""
    if city == "Atlantis":
        raise ToolError(BLOCKS)
    return f"Rain in {city} for {days}"


@anthropic.beta_async_tool(name="tide")
async def high_water(port: str) -> str:
    return f"Noon at {port}"


def results_of(make, api, tools, *calls):
    api.queue(Reply(tool_calls=calls))
    make.client().tool_runner(**question(), tools=tools).until_done()
    return [(block["content"], "is_error" in block) for block in api.received[-1].json()["messages"][-1]["content"]]


def test_the_sdks_tools_run_with_their_own_definitions_and_checks(make, api):
    calls = [("weather", {"city": "Oslo"}), ("tide", {"port": "Hull"}), ("weather", {"city": "Atlantis"})]
    *results, refusal = results_of(make, api, [weather, high_water], *calls, ("weather", {"city": "Oslo", "days": 0}))
    assert results == [("Rain in Oslo for 1", False), ("Noon at Hull", False), (BLOCKS, True)]
    assert ("Invalid arguments for function weather" in refusal[0], refusal[1]) == (True, True)
    assert api.received[0].json()["tools"] == [weather.to_dict(), high_water.to_dict()]


def test_such_a_tools_definition_can_be_changed(make, api):
    tool = tailrace.Tool(weather, name="forecast", eager_input_streaming=True)
    assert results_of(make, api, [tool], ("forecast", {"city": "Oslo"})) == [("Rain in Oslo for 1", False)]
    assert tool.to_dict() == weather.to_dict() | {"name": "forecast", "eager_input_streaming": True}


def test_the_sdks_memory_tool_runs(make, api, tmp_path):
    call = ("memory", {"command": "create", "path": "/memories/a.txt", "file_text": "Oslo"})
    [(_, failed)] = results_of(make, api, [BetaLocalFilesystemMemoryTool(base_path=str(tmp_path))], call)
    assert (failed, (tmp_path / "memories/a.txt").read_text()) == (False, "Oslo")


def test_the_sdks_toolsets_are_refused_by_name():
    class Browser(anthropic.lib.tools.BetaRunnableToolset):
        toolset_name = "browser"
        to_dict = call = print

    with pytest.raises(TypeError, match="Browser is a toolset"):
        tailrace.Tool(Browser())


def test_a_mock_is_still_a_plain_function(make, api):
    tool = tailrace.Tool(function := Mock(return_value="Done"), name="act", input_schema={"type": "object"})
    assert results_of(make, api, [tool], ("act", {"size": 2})) == [("Done", False)]
    function.assert_called_once_with(size=2)


def by_keywords(**arguments):
    return arguments["size"]


def by_position(size: int, /):
    return size


def with_a_field(size: Annotated[int, pydantic.Field(ge=1)]):
    return size


def with_meta(size: Annotated[int, msgspec.Meta(ge=1)]):
    return by_position(size)


@pytest.mark.parametrize(
    ("function", "advice", "followed"),
    [
        (by_keywords, r"Tool\(function, input_schema=", tailrace.Tool(by_keywords, input_schema={"type": "object"})),
        (with_a_field, r"Tool\(function, input_schema=", tailrace.Tool(with_a_field, input_schema={"type": "object"})),
        (with_a_field, "msgspec.Meta", tailrace.Tool(with_meta)),
        (by_position, "wrap it in a function whose parameters have names", tailrace.Tool(with_meta)),
        (lambda size: size, r"Tool\(function, name=", tailrace.Tool(lambda size: size, name="size")),
    ],
)
def test_following_the_advice_gives_a_tool_that_runs(make, api, function, advice, followed):
    with pytest.raises((TypeError, ValueError), match=advice):
        tailrace.Tool(function)
    assert results_of(make, api, [followed], (followed.name, {"size": 2})) == [("2", False)]
