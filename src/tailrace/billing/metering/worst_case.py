"""The most that one model can use in answering a request, judged from the request alone."""

import re

from tailrace.billing.metering.unreported import text_and_attachments
from tailrace.billing.prices.billable import Billable
from tailrace.billing.prices.content_facts import ContentFacts
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import Usage
from tailrace.protocol.request.body import RequestBody, remembered
from tailrace.protocol.request.threads import previous_message_id

MOST_OUTPUT = 1_000_000
"""No model writes this much, and the bound keeps a batch's sum inside a database's integer."""
_LARGEST_WINDOW = 1_000_000
_TOKENS_PER_IMAGE = 5000
# The API adds a prompt of its own about tools, and the definitions of those that Anthropic defines.
_TOKENS_FOR_TOOLS = 5000
_URL_SOURCE = re.compile(rb'"type"\s*:\s*"url"')


def most_output_of(body: RequestBody) -> int:
    """A fallback may have a `max_tokens` of its own."""
    asked = [body.max_tokens, *(fallback.get("max_tokens") for fallback in body.objects("fallbacks"))]
    return int(min(max([0, *(count for count in asked if isinstance(count, int | float))]), MOST_OUTPUT))


def worst_case(body: RequestBody) -> Billable:
    """All of `max_tokens`, after the longest prompt at the dearest rate that it asks for. Server tools come on top."""
    speeds = [body.value("speed"), *(fallback.get("speed") for fallback in body.objects("fallbacks"))]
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
    if _hides_its_size(body):
        return _LARGEST_WINDOW
    text, images = text_and_attachments(body)
    if images and images > body.data.count(b'"image/'):
        # Some of that base64 is not an image, so the model may read it as text.
        text = len(body.data)
    # No token is shorter than a byte.
    return min(text + images * _TOKENS_PER_IMAGE + body.has("tools") * _TOKENS_FOR_TOOLS, _LARGEST_WINDOW)


def _hides_its_size(body: RequestBody) -> bool:
    """A PDF is compressed, and a file, a URL or the earlier turns of a thread are not in the body at all."""
    if previous_message_id(body) or body.contains(b'"file_id"'):
        return True
    return body.contains(b'"application/pdf"') or (body.contains(b'"url"') and body.matches(_URL_SOURCE))
