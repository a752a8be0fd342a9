"""What a request needs that not every platform has."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from tailrace.protocol.request.blocks import sources_of, with_nested_blocks
from tailrace.protocol.request.body import RequestBody, remembered
from tailrace.protocol.request.tools import kinds_of_tools_in


class Feature(StrEnum):
    WEB_SEARCH = "web_search"
    WEB_FETCH = "web_fetch"
    CODE_EXECUTION = "code_execution"
    ADVISOR = "advisor"
    SKILLS = "skills"
    MCP = "mcp"
    FALLBACKS = "fallbacks"
    FILES = "files"
    URL_SOURCES = "url_sources"
    THREADS = "threads"
    BATCHES = "batches"


_SERVER_TOOLS = (Feature.WEB_SEARCH, Feature.WEB_FETCH, Feature.CODE_EXECUTION, Feature.ADVISOR)
_OF_SOURCE = {"file": Feature.FILES, "url": Feature.URL_SOURCES}
_MAY_HAVE_SOURCE = re.compile(rb'"type"\s*+:\s*+"(?:file|url|container_upload)"')


def features_in(body: RequestBody) -> Iterator[Feature]:
    for tool in kinds_of_tools_in(body):
        yield from (feature for feature in _SERVER_TOOLS if str(tool.get("type")).startswith(f"{feature}_"))
    if body.value("container"):
        yield Feature.SKILLS if body.object("container").get("skills") else Feature.CODE_EXECUTION
    if body.value("mcp_servers"):
        yield Feature.MCP
    if body.value("fallbacks"):
        yield Feature.FALLBACKS
    yield from _features_of_sources(body)


@remembered
def _features_of_sources(body: RequestBody) -> set[Feature]:
    return {*_sources_in(body.objects("messages"))} if body.contains(_MAY_HAVE_SOURCE) else set()


def _sources_in(parts: list[dict[str, Any]]) -> Iterator[Feature]:
    for part in with_nested_blocks(parts):
        if part.get("type") == "container_upload":
            yield Feature.FILES
        for source in sources_of(part):
            if feature := _OF_SOURCE.get(str(source.get("type"))):
                yield feature
