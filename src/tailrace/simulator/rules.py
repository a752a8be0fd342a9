"""The rules by which the API refuses a request for a message."""

from typing import Any

from tailrace.protocol.message.models import takes_prefill
from tailrace.simulator.cache.prefixes import breakpoints_of, parts_of
from tailrace.simulator.requests.prompt import Prompt, is_thinking, read_prompt, refusal
from tailrace.simulator.requests.thinking_rules import check_no_void_thinking, check_thinking
from tailrace.simulator.requests.threads import without_history
from tailrace.simulator.requests.tool_rules import check_tool_calls
from tailrace.simulator.requests.web_search import check_searches
from tailrace.simulator.schemas.rules import check_schemas_in

__all__ = ["check_request", "check_schemas"]


def check_request(body: bytes) -> None:
    """Raise the APIError that `POST /v1/messages` would answer this body with."""
    checked_prompt(without_history(body))


def check_schemas(body: bytes) -> None:
    """Raise an APIError if the output format or a strict tool has a schema that the API does not support."""
    check_schemas_in(read_prompt(body))


def checked_prompt(body: bytes) -> Prompt:
    prompt = read_prompt(body)
    _check_max_tokens(prompt)
    _check_system_entries(prompt)
    check_no_void_thinking(prompt)
    _check_prefill(prompt)
    _check_text_blocks(prompt)
    check_thinking(prompt)
    check_tool_calls(prompt)
    check_searches(prompt)
    breakpoints_of(prompt, parts_of(prompt))
    return prompt


def _check_max_tokens(prompt: Prompt) -> None:
    if prompt.max_tokens is None:
        raise refusal("max_tokens: Field required")
    if (budget := prompt.thinking.budget_tokens) is not None and prompt.max_tokens <= budget:
        raise refusal("`max_tokens` must be greater than `thinking.budget_tokens`")


def _check_system_entries(prompt: Prompt) -> None:
    roles = [None, *(turn.role for turn in prompt.messages), None]
    for index, (before, role, after) in enumerate(zip(roles, roles[1:], roles[2:], strict=False)):
        if role == "system" and (before not in ("user", "system") or after == "user"):
            raise refusal(
                f"messages.{index}: a `system` entry must follow a user turn, and be last or precede an assistant turn"
            )


def _check_prefill(prompt: Prompt) -> None:
    _, blocks = prompt.split_last("assistant")
    if prompt.messages[-1].role != "assistant" or prompt.resumes:
        return
    if blocks and is_thinking(blocks[-1]):
        raise refusal("messages: the final block in an assistant message cannot be `thinking`")
    if not (prompt.fallback_credit_token or prompt.paused_turn):
        if takes_prefill(prompt.model) is False:
            raise refusal(
                "This model does not support assistant message prefill. The conversation must end with a user message."
            )
        if prompt.thinks:
            raise refusal("A request with thinking on does not support assistant message prefill.")
        if prompt.format:
            raise refusal("A request with an output format does not support assistant message prefill.")
    if blocks and blocks[-1].get("type") == "text" and str(blocks[-1].get("text"))[-1:].isspace():
        raise refusal("messages: final assistant content cannot end with trailing whitespace")


def _check_text_blocks(prompt: Prompt) -> None:
    if isinstance(prompt.system, list):
        for position, block in enumerate(prompt.system):
            if isinstance(block, dict) and block.get("type") == "text":
                _check_text(f"system.{position}", block)
    for index, turn in enumerate(prompt.messages):
        for path, block in turn.blocks_with_paths(index):
            if block.get("type") == "text":
                _check_text(path, block)


def _check_text(path: str, block: dict[str, Any]) -> None:
    if not isinstance(text := block.get("text"), str):
        raise refusal(f"{path}.text: Input should be a valid string")
    if not text:
        raise refusal(f"{path}: text content blocks must be non-empty")
    if text.isspace():
        raise refusal(f"{path}: text content blocks must contain non-whitespace text")
