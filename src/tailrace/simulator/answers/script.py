"""The default answer, for a reply that has no text, thinking or tool calls of its own."""

import json
from dataclasses import replace
from itertools import cycle, islice

from tailrace.simulator.answers.tools import query_for, tools_to_use
from tailrace.simulator.reply import Reply
from tailrace.simulator.requests.prompt import Prompt, refusal
from tailrace.simulator.schemas.sample import sample

_TEXT = (
    "This is the Tailrace simulator, not a model. It sends the same words to every prompt, one at a time, "
    "in the events that the Claude API uses. Ask it for a fault, and it breaks the stream where you say, "
    "so that you can see what your own code does next."
)
THINKING = "These words stand in for thinking. The simulator does none."
THINKING_AFTER_SEARCH = "These words stand in for thinking about what the search found."
_NOTE = "These words stand in for a progress note."
_MAX_WORDS = 1_000_000


def with_default_content(reply: Reply, prompt: Prompt) -> Reply:
    if reply.search is None and (reply.search_results, reply.search_error) != (None, None):
        reply = replace(reply, search=query_for(prompt))
    if reply.scripted:
        return reply
    markers, (searches, calls) = prompt.markers, tools_to_use(reply, prompt)
    search = markers.get("search", reply.search)
    has_note = prompt.thinks and markers.get("thinking", "").lower() == "note"
    return replace(
        reply,
        thinking=THINKING if prompt.thinks else None,
        note=_NOTE if has_note else reply.note,
        search=query_for(prompt) if searches and search is None else search,
        file=markers.get("file", reply.file),
        cited=reply.cited or "cited" in markers or (searches and "search" not in markers and not prompt.format),
        text=None if calls and "words" not in markers else _text(prompt),
        tool_calls=calls,
    )


def _text(prompt: Prompt) -> str:
    if (words := prompt.markers.get("words")) is None:
        match prompt.format:
            case {"schema": schema}:
                return json.dumps(sample(schema, "output_config.format.schema", items=1), ensure_ascii=False)
        return _TEXT
    if not (words.isdecimal() and len(words) < 10 and int(words) <= _MAX_WORDS):
        raise refusal(f"[words:N] takes a number up to {_MAX_WORDS}")
    return " ".join(islice(cycle(_TEXT.split()), int(words)))
