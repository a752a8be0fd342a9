"""The simulator's web search. A call's id and a result's `encrypted_content` hold hashes that show any later change."""

import secrets
from collections.abc import Sequence
from typing import Any

from tailrace.protocol.message.blocks import Citation
from tailrace.simulator.requests.prompt import Blocks, Prompt, refusal
from tailrace.simulator.requests.signatures import digest

NAME, ERROR = "web_search", "web_search_tool_result_error"
_ID_PREFIX = "srvtoolu_sim_"
_TITLE = "A page that the simulator made up"
_USUAL_PAGE = (_TITLE, "https://example.com/simulated")

Pages = Sequence[tuple[str, str]]
"""Each is a title and a URL."""


def offered_in(prompt: Prompt) -> dict[str, Any] | None:
    return next((tool for tool in prompt.tool_definitions if str(tool.get("type")).startswith(f"{NAME}_")), None)


def default_pages(prompt: Prompt) -> Pages:
    match offered_in(prompt):
        case {"allowed_domains": [str(domain), *_]}:
            return [(_TITLE, f"https://{domain.rstrip('/')}/simulated")]
    return [_USUAL_PAGE]


def citation_of(title: str, url: str) -> Citation:
    quoted, index = "These words stand in for a source.", "tailrace-simulator"
    return Citation("web_search_result_location", cited_text=quoted, url=url, title=title, encrypted_index=index)


def call_id(tool_input: dict[str, Any]) -> str:
    return f"{_ID_PREFIX}{secrets.token_hex(6)}{digest([NAME, tool_input])}"


def results_for(call: str, pages: Pages) -> Blocks:
    # The usual page keeps the hash of earlier releases, since users may have it in their fixtures.
    sealed = digest(call if list(pages) == [_USUAL_PAGE] else [call, list(pages)])
    return [
        {"type": "web_search_result", "url": url, "title": title, "encrypted_content": sealed} for title, url in pages
    ]


def waiting_calls(blocks: Blocks) -> list[str]:
    """Return the ids of the searches that have no result yet."""
    answered = [block.get("tool_use_id") for block in blocks]
    calls = (block for block in blocks if block.get("type") == "server_tool_use" and block.get("name") == NAME)
    return [call["id"] for call in calls if call["id"] not in answered]


def check_searches(prompt: Prompt) -> None:
    """Searches from another source, such as a replayed capture, are accepted unchecked."""
    calls = set()
    for index, turn in enumerate(prompt.messages):
        for path, block in turn.blocks_with_paths(index):
            if (call := str(block.get("id"))).startswith(_ID_PREFIX):
                calls.add(call)
                is_unchanged = call.endswith(digest([block.get("name"), block.get("input")]))
            elif (call := str(block.get("tool_use_id"))).startswith(_ID_PREFIX):
                is_unchanged = call in calls and _are_results_of(call, block.get("content"))
            else:
                continue
            if not is_unchanged:
                raise refusal(f"{path}: a server tool's blocks cannot be modified. Send them back as they came.")


def _are_results_of(call: str, content: Any) -> bool:
    if isinstance(content, dict):
        return content.get("type") == ERROR
    if not (isinstance(content, list) and all(isinstance(page, dict) for page in content)):
        return False
    return digest(content) == digest(results_for(call, [(page.get("title"), page.get("url")) for page in content]))
