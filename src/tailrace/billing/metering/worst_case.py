"""The most that one model can use in answering a request, judged from the request alone."""

from contextlib import suppress

from tailrace.billing.prices.billable import Billable
from tailrace.billing.prices.content_facts import ContentFacts
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import Usage
from tailrace.protocol.request.blocks import sources_of, with_nested_blocks
from tailrace.protocol.request.body import RequestBody, remembered
from tailrace.protocol.request.threads import previous_message_id
from tailrace.protocol.wire.strict_json import dumps

MOST_OUTPUT = 1_000_000
"""No model writes this much, and the bound keeps a batch's sum inside a database's integer."""
_LARGEST_WINDOW = 1_000_000
_TOKENS_PER_IMAGE = 5000
# The API adds a prompt of its own about tools, and the definitions of those that Anthropic defines.
_TOKENS_FOR_TOOLS = 5000


def most_output_of(body: RequestBody) -> int:
    """A fallback may have a `max_tokens` of its own."""
    most: float = max(body.max_tokens or 0, 0)
    for fallback in body.objects("fallbacks"):
        if isinstance(asked := fallback.get("max_tokens"), int | float):
            most = max(most, asked)
    return int(min(most, MOST_OUTPUT))


def worst_case(body: RequestBody) -> Billable:
    """All of `max_tokens`, after the longest prompt at the dearest rate that it asks for. Server tools come on top."""
    speeds = [body.value("speed")] + [fallback.get("speed") for fallback in body.objects("fallbacks")]
    usage = Usage(speed="fast" if "fast" in speeds else None, inference_geo=str(body.value("inference_geo")))
    usage.output_tokens = most_output_of(body)
    prompt = _longest_prompt(body)
    if body.may_spell(b'"cache_control"'):
        lifetime = "1h" if body.contains(b'"1h"') else "5m"
        usage.cache_creation = {f"ephemeral_{lifetime}_input_tokens": prompt}
    else:
        usage.input_tokens = prompt
    return Billable(Message(model=body.model, usage=usage), ContentFacts())


@remembered
def _longest_prompt(body: RequestBody) -> int:
    """No token is shorter than a byte. The earlier turns of a thread are not in the body at all."""
    if previous_message_id(body):
        return _LARGEST_WINDOW
    tokens = len(body.data) + body.has("tools") * _TOKENS_FOR_TOOLS
    if body.has("messages") and body.may_spell(b'"source"'):
        tokens += _longest_turns(body) - len(body.members["messages"])
    return min(tokens, _LARGEST_WINDOW)


def _longest_turns(body: RequestBody) -> int:
    if not (turns := body.objects("messages")):
        return _LARGEST_WINDOW
    images = 0
    for block in with_nested_blocks(turns):
        if block.get("type") == "image":
            images, block["source"] = images + 1, None
        elif any(source.get("type") not in ("text", "content") for source in sources_of(block)):
            # A PDF is compressed, and a file or a URL may hold anything.
            return _LARGEST_WINDOW
    size = len(body.members["messages"])
    with suppress(RecursionError):
        size = min(size, len(dumps(turns)))
    return size + images * _TOKENS_PER_IMAGE
