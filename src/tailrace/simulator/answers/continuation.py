"""Continues an answer whose beginning is in the request: as a prefill, as a paused turn, or before a user turn."""

from dataclasses import replace
from typing import NamedTuple

from tailrace.protocol.message.api_error import APIError
from tailrace.simulator.answers.script import THINKING, THINKING_AFTER_SEARCH, with_default_content
from tailrace.simulator.answers.user_turn import asks_to_continue, text_after_user_turn
from tailrace.simulator.reply import Reply, read_continuation
from tailrace.simulator.requests.prompt import Prompt, is_server_block, refusal, text_of


class Answer(NamedTuple):
    reply: Reply
    continues: bool = False


def answer_to(reply: Reply, prompt: Prompt) -> Answer:
    if reply.body is not None or reply.replayed:
        return Answer(reply)
    reply = _with_continuation_marker(reply, prompt)
    continued = _after_user_turn(reply, prompt)
    if continued is None:
        whole = with_default_content(reply, prompt)
        continued = _after_pause(whole, prompt) if prompt.paused_turn else _after_prefill(whole, prompt)
        if continued is None:
            return Answer(whole)
    if continued.continuation == "refuse":
        raise refusal("The simulator was asked to refuse continuations.")
    return Answer(continued, continues=True)


def continues_after_user_turn(reply: Reply, prompt: Prompt) -> bool:
    try:
        return _after_user_turn(reply, prompt) is not None
    except APIError:
        return False


def _with_continuation_marker(reply: Reply, prompt: Prompt) -> Reply:
    try:
        return replace(reply, continuation=read_continuation(prompt.markers.get("continuation", reply.continuation)))
    except ValueError as error:
        raise refusal(str(error)) from error


def _after_pause(whole: Reply, prompt: Prompt) -> Reply:
    if not any(map(is_server_block, prompt.paused_turn)):
        return whole
    return replace(
        whole, thinking=None if whole.thinking is None else THINKING_AFTER_SEARCH, note=None, search=None, file=None
    )


def _after_prefill(whole: Reply, prompt: Prompt) -> Reply | None:
    prefill = text_of(prompt.split_last("assistant")[1])
    if not (prefill and whole.text and whole.text.startswith(prefill)):
        return None
    return replace(whole, search=None, file=None, text=whole.text[len(prefill) :] or None)


def _after_user_turn(reply: Reply, prompt: Prompt) -> Reply | None:
    last = prompt.last_turns
    if last is None or last.answer[-1].get("type") != "text":
        return None
    try:
        whole = with_default_content(_with_continuation_marker(reply, last.before), last.before)
    except APIError:
        # A bad marker in an old turn got no answer, so there is nothing to continue.
        return None
    text, partial, asked = whole.text or "", text_of(last.answer), text_of(last.user_turn)
    if not text.startswith(partial) or (text == partial and not asks_to_continue(partial, asked)):
        return None
    whole = _with_continuation_marker(whole, prompt)
    return replace(
        whole,
        thinking=THINKING if whole.thinking is None and prompt.thinks else whole.thinking,
        search=None,
        file=None,
        text=text_after_user_turn(whole.continuation, partial, text[len(partial) :], asked) or None,
        tool_calls=() if whole.continuation == "only_repeat" else whole.tool_calls,
    )
